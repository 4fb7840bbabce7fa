"""Prompts with no tools and no model: build two, and print their XML."""

from dataclasses import dataclass
from typing import Annotated

from xmlprompt import GeneralPrompt, Xml, prompt, render


@dataclass
class Document:
    index: Annotated[int, Xml(attribute=True)]
    text: Annotated[str, Xml(max_length=60)]


@prompt(escape="minimal")
class Answer:
    question: str
    documents: Annotated[list[Document], Xml(item="document")]
    rules: Annotated[list[str], Xml(item="rule")] = ["Use only the documents.", "Cite each by its index."]


def main() -> None:
    documents = [
        Document(1, "Orders under $50 ship for $4."),
        Document(2, "Returns are free for 30 days, if the item is unused and still in the box that it came in."),
    ]
    print(Answer("What's the cost of a return?", documents))

    review = GeneralPrompt(goal="Find the bug.").add_howto_steps(["Read the code.", "Name the fault."])
    review.set_input("if 0 < n & n < 9: ...")
    print(render(review, omit_empty=True, escape="cdata"))


if __name__ == "__main__":
    main()
