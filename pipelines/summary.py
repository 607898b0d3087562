"""What a finished job has to say, for the terminal and for a Prefect artifact."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Summary:
    title: str
    facts: dict[str, str]
    warnings: tuple[str, ...] = ()
