"""A deliberately biased sample that meets fairness quotas and stays close to the population; or an honest one."""

from ...planning import estimates
from ...running import Job, Run
from ...summary import Summary
from .settings import SampleSettings


def _stages(settings: SampleSettings, run: Run) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.
    if settings.honest:
        from .honest import honest_sample

        return honest_sample(settings, run)
    from .stages import sample

    return sample(settings, run)


JOB = Job("sample", SampleSettings, _stages, estimate=estimates.sample)
