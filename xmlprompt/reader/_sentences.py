"""Whether the sentence around a call announces it or only shows it. The words are English; others leave it unclear."""

import re
from typing import Literal

Purpose = Literal["meant", "example", "unclear"]

_REACH = 300
_FULL_STOP = re.compile(r"(?<!\be\.g)[.!?]\s|\n")
_REST_OF_SENTENCE = re.compile(r"[^.!?\n<\[{]*+\??")
_OPENING = r"(?i)[\s*]*+(?:(?:sure(?: thing)?|ok(?:ay)?|yes|alright|certainly|of course|first|next|then|now)\b[ ,]*+)"
_ASSENT = re.compile(_OPENING + "++")
_I_WILL = r"\b(?:let me|let's|i'll|i will|i can|i(?:'m| am) going to|i(?:'m| am))\b"
# Any other verb may have the call as its object, as in "Let me translate ...".
_ACTING = re.compile(
    rf"{_OPENING}*+{_I_WILL} (?:(?:now|just|first|quickly|go ahead and) )*+"
    r"(?:call|run|us[ei]|try|do|check|search|fetch|get|find|look|query|execut|invok|see(?=\.?\Z))(?:e|[nt]?i?ng)?\b"
    r"(?!.*\b(?:which|who|where|that (?!for\b)\w|has|have|is|are)\b)"
)
_ABOUT_TO = re.compile(rf"(?i){_I_WILL}[^,;]*+,?\Z|\b(?:glad|happy) to\b")
_ONLY_SHOWING = re.compile(
    r"(?i)\b(?:[wc]ould|might|cannot|not|never|\w+n't|\w+'d|avoid|suppose|imagine|pretend"
    r"|examples?|instance|e\.g|such as|like (?:this|so)|syntax|illustrat\w+|demonstrat\w+)\b"
)
_PERHAPS_SHOWING = re.compile(
    r"(?i)\b(?:can|may|should|must|shall|if|unless|when|whenever|once|until|after|before|later|earlier|was|were|did"
    r"|ignor\w+|skip\w*|refus\w+|instead|rather|without|like|samples?|forms?|formats?|templates?|looks|look at|means"
    r"|how|know|consider|assume|show\w*|explain\w*|describ\w+|quot\w+|repeat\w*|writ(?:e|es|ing|ten)|wrote|typ(?:e|ing)"
    r"|says?|said|contain\w*|emits?|outputs?|models?|you (?:use|call|run|send))\b|\?"
)


def purpose_of(text: str, since: int, start: int, end: int, *, follows_call: bool) -> Purpose:
    """Of the call from `start` to `end`, by the prose after `since`. If it opens a line, the sentence before counts."""
    before = _FULL_STOP.split(text[max(since, start - _REACH) : start].rstrip())[-1].replace("\u2019", "'")
    after = _REST_OF_SENTENCE.findall(text[end : end + _REACH].replace("\u2019", "'"))[0]
    if hedge := _ONLY_SHOWING.search(before):  # a later clause may still announce it
        is_overruled = _ABOUT_TO.search(before, hedge.end()) and not _ONLY_SHOWING.search(before, hedge.end())
        return "unclear" if is_overruled else "example"
    is_hedged = _ONLY_SHOWING.search(after) or _PERHAPS_SHOWING.search(before) or _PERHAPS_SHOWING.search(after)
    if _ACTING.match(before):
        return "unclear" if is_hedged else "meant"
    if follows_call or _ASSENT.fullmatch(before):
        return "unclear" if is_hedged or after.strip() else "meant"  # the words after it may say what it would do
    return "example" if is_hedged and not _ABOUT_TO.search(before) and after.strip() != "now" else "unclear"
