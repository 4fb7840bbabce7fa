"""Estimating how many tokens a text has, without a tokenizer."""

# Each byte's class: a small letter, a capital, a space, or something else.
_CLASSES = bytes(
    ord("a" if char.islower() else "A" if char.isupper() else " " if char == b" " else ".")
    for char in (bytes([byte]) for byte in range(256))
)


def estimate_tokens(text: str) -> int:
    """A cautious estimate of the tokens in a text, which errs on the high side.

    Each byte of UTF-8 counts as a token, which no tokenizer of bytes exceeds. Only words count less: up to three small
    letters in a row are one token, and a space before a letter is free.
    """
    classes = text.encode(errors="surrogatepass").translate(_CLASSES)
    spaces = classes.count(b" a") + classes.count(b" A")
    return len(classes.replace(b"aaa", b".").replace(b"aa", b".")) - spaces
