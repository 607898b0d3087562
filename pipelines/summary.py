"""How a flow run fails when its job has a finding."""

from otdist.jobs import Summary


class FindingError(Exception):
    """Fails a flow run whose job has a finding, so that Prefect shows it and automations can act."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        return str(self.summary.finding)
