"""Tell a monitor that an alarm was expected."""

from collections.abc import Sequence
from datetime import date

from ...arguments import as_names
from ...errors import InputError
from ...files.location import Location, PathOrUrl
from ...tables.names import listed, resolve
from .history import History, holding
from .periods import MAX_PERIODS


def accept(
    out: PathOrUrl,
    period: str | date,
    *,
    columns: Sequence[str] | str = (),
    lasting: bool = False,
    undo: bool = False,
) -> str:
    """Mark a period of a monitor as expected, as `otdist accept` does. It takes effect on the monitor's next run.

    The period no longer alarms, and nor does a later one that strays in the same ways and no further. A
    breakage, such as an empty column, is accepted only until it ends.

    Args:
        out: The monitor's folder.
        period: A date or a time within the period, such as "2025-03-24". A date covers all of a day's periods.
        columns: Accept only the findings about these; by default, all.
        lasting: The change has come to stay, so take the period as the new normal, and be as strict as before.
        undo: Take back what was accepted for the period.

    Returns:
        A sentence that says what was done.

    Examples:
        >>> day = np.datetime64("2025-03-01") + np.arange(20).repeat(200)
        >>> rides = {"day": day[:-150], "fare": np.random.default_rng(0).normal(20, 5, len(day) - 150)}
        >>> monitor(rides, time="day", out="memory://watch").alarm
        True
        >>> accept("memory://watch", "2025-03-20")
        "2025-03-20 is accepted as expected. The monitor's next run judges it again."
        >>> monitor(rides, time="day", out="memory://watch").alarm
        False
    """
    folder = Location.of(out)
    if not History.within(folder).exists:
        raise InputError(f"{folder} is not the output folder of a monitor")
    with holding(folder) as history:
        head = history.open().head
        if history.earlier_head is not None or not head.pieces:
            raise InputError(
                f"Run the monitor on {folder} once with this release, and then accept the period"
            )
        calendar = head.calendar
        periods = calendar.named(str(period), "`period`")
        known = [each.period for each in head.pieces]
        if periods[-1] < min(known) or periods[0] > max(known) + MAX_PERIODS:
            raise InputError(
                f"`period`: the history starts at {calendar.label(min(known))}, and has no {period}"
            )
        names = [resolve(name, head.spellings.values(), "`columns`") for name in as_names(columns)]
        others = [
            each
            for each in head.accepted
            if each[0] not in periods or not (each[1] == names or (undo and not names))
        ]
        if undo and len(others) == len(head.accepted):
            raise InputError(f"Nothing of the kind has been accepted for {period}")
        head.accepted = others + [[each, names, lasting] for each in periods if not undo]
        history.save()
    what = (
        f"{listed(names)} at " * bool(names)
        + calendar.label(periods[0])
        + f" to {calendar.label(periods[-1])}" * (len(periods) > 1)
    )
    done = (
        "no longer accepted" if undo else "accepted as the new normal" if lasting else "accepted as expected"
    )
    return f"{what} is {done}. The monitor's next run judges it again."
