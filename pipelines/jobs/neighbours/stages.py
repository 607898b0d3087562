"""The stages of `otdist neighbours`."""

from typing import Any

from otdist.jobs import Summary
from otdist.text import nearest_documents

from ...output.folder import REPORT
from ...runtime.run import HostedRun
from .files import NEIGHBOURS, PREDICTIONS, write_neighbours, write_predictions
from .reading import read_documents, read_queries, read_vectors
from .report import write_report
from .result import cautions, describe_search, describe_votes
from .settings import NeighboursSettings


def neighbours(settings: NeighboursSettings, run: HostedRun) -> Summary:
    output = run.output([*NEIGHBOURS, *(PREDICTIONS if settings.label else ())])
    documents = run.stage(read_documents, settings, run)
    others = run.stage(read_queries, settings.queries, settings, run) if settings.queries else None
    sides = [documents, *filter(None, [others])]
    queries = others or documents
    vectors = run.stage(read_vectors, settings.vectors, *sides)
    found = run.stage(
        nearest_documents,
        documents.words,
        vectors,
        queries=others.words if others else None,
        k=settings.k,
        client=run.executor.client,
    )
    run.stage(write_neighbours, found, documents.labels, output)
    classification = None
    if documents.labels:
        votes = found.vote(documents.labels)
        run.stage(write_predictions, votes, queries.labels, output)
        classification = describe_votes(queries.labels, votes)
    result = describe_search(found, sides) | {
        "classification": classification,
        "input": {"documents": documents.description, "queries": others.description if others else None},
    }
    run.warn(*cautions(result))
    run.stage(write_report, run.record(result), found, documents, queries, output)
    run.stage(output.publish, run.record(result))
    facts = _facts(result) | {"Neighbours": output.show(NEIGHBOURS[1]), "Report": output.show(REPORT)}
    title = f"Found the {settings.k:,} nearest of {result['documents']:,} documents"
    return Summary(title, facts, run.warnings)


def _facts(result: dict[str, Any]) -> dict[str, str]:
    facts = {
        "Queries": f"{result['queries']:,}",
        "Pairs solved": f"{result['solved_pairs']:,} of {result['pairs']:,}; bounds ruled out the rest",
    }
    if votes := result["classification"]:
        facts["Error"] = f"{votes['error']:.1%} ({votes['wrong']:,} of {votes['labelled_queries']:,})"
    return facts
