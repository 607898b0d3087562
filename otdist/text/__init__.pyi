from .bags import WordVectors as WordVectors
from .documents import Neighbours as Neighbours
from .documents import nearest_documents as nearest_documents
from .vectors import load_vectors as load_vectors
from .words import STOP_WORDS as STOP_WORDS
from .words import split_words as split_words
