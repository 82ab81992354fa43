"""The id size of Nanotron's .ds files, which their writer and the printed recipe share."""


def get_token_size(vocab_size: int) -> int:
    """Return the bytes per id, as Nanotron derives them from `vocab_size`."""
    return 2 if vocab_size <= 65_536 else 4
