from .choices import SampleChoices as SampleChoices
from .primal_dual import Iterate as Iterate
from .quotas import demographic_parity as demographic_parity
from .quotas import narrowed_gap as narrowed_gap
from .result import SamplingResult as SamplingResult
