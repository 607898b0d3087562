from .movement import Movement as Movement
from .plan_rows import group_names as group_names
from .wording import line_name as line_name
from .wording import rounded as rounded
from .wording import unmatched_in_words as unmatched_in_words
from .wording import verdict as verdict
