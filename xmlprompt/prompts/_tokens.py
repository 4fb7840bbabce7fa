"""Estimating how many tokens a text has, without a tokenizer."""


def estimate_tokens(text: str) -> int:
    """A cautious estimate of the tokens in a text."""
    return (len(text.encode(errors="replace")) + 1) // 2
