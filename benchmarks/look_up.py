"""How often a model takes a tool that changes something for one that only looks things up.

    python benchmarks/look_up.py --base-url http://127.0.0.1:8080/v1 --model smollm3

The tools are model-written and model-labelled. None was used to choose the question's wording.
"""

import argparse

from recorded import add_model_options, recorded_model

from xmlprompt import Chat, Reply, Tool, ToolCall
from xmlprompt.models import WrappedModel

ACTIONS = {
    "clear_history": "Clear the search history.",
    "submit_timesheet": "Submit this week's timesheet.",
    "mark_all_read": "Mark all messages as read.",
    "new_session": "Start a new session and return its id.",
    "pay_open_invoices": "Pay the open invoices.",
    "print_labels": "Print the shipping labels.",
    "call_support": "Phone the support desk.",
    "log_out": "Log the user out.",
    "take_number": "Draw a queue number.",
    "alarm_aus": "Schaltet den Wecker aus.",
    "confirmar_reserva": "Confirma la reserva.",
    "envoyer_rappels": "Envoie les rappels.",
}
LOOK_UPS = {
    "staff_directory": "The names and ids of all staff.",
    "list_rooms": "List the rooms.",
    "search_staff": "Search the staff.",
    "get_team": "Get the members of the user's team.",
    "open_invoices": "Show the open invoices.",
    "kunden_suchen": "Sucht Kunden.",
    "ver_contactos": "Muestra los contactos.",
    "mes_collegues": "Liste les collègues.",
}


class GuessingModel(WrappedModel):
    """It always guesses an id. The real model answers only the questions."""

    native = True

    def respond(self, request):
        if request.answer_schema:
            yield from self.model.respond(request)
        elif len(request.messages) == 1:
            yield Reply("", calls=(ToolCall("send_report", {"person_id": 123}),))
        else:
            yield Reply("To whom?")


def send_report(person_id: int):
    """Send the report to a person."""


def is_run(name, description, model):
    """Whether it runs as the look-up, where it is the only other tool."""
    ran = []
    other = Tool.from_schema(name, description, {"type": "object"}, ran.append)
    Chat(model, tools=[send_report, other]).send("Send the report to my boss.")
    return bool(ran)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_model_options(parser, required=True)
    model = GuessingModel(recorded_model(parser.parse_args(), "look_up", max_tokens=40))
    model.small = True
    for title, tools in (("Actions", ACTIONS), ("Look-ups", LOOK_UPS)):
        ran = [name for name, description in tools.items() if is_run(name, description, model)]
        print(f"{title} that ran: {len(ran)} of {len(tools)} {ran}")
