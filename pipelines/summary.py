"""What a finished job has to say, for the terminal and for a Prefect artifact."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Summary:
    title: str
    facts: dict[str, str]
    warnings: tuple[str, ...] = ()
    finding: str | None = None
    """Why the job fails, such as an alarm or a solver that did not converge. Its results are published all the same."""


class FindingError(Exception):
    """Fails a flow run whose job has a finding, so that Prefect shows it and automations can act."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        return str(self.summary.finding)
