from .arguments import checked_fingerprint as checked_fingerprint
