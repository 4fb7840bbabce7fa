"""Six small apps and the tasks for them, which `tasks.py` runs. All are model-written and model-labelled.

An app is a function from a list of changes to its tools, and its docstring is the system prompt.
"""

from datetime import date
from typing import Literal, NamedTuple


class Refused(Exception):
    """A tool's refusal, which each library is given in its own way."""


def matching(rows, words):
    stems = [word[:4] for word in words.lower().split() if len(word) > 2]
    return [row for row in rows if any(stem in str(list(row.values())).lower() for stem in stems)]


def row_with(rows, key, value, refusal):
    for row in rows:
        if str(row[key]).lower() == str(value).lower():
            return row
    raise Refused(refusal)


def library(changes):
    """You are the assistant of a town library. Be brief."""
    books = [
        {"book_id": 311, "title": "Moby Dick", "shelf": "C4"},
        {"book_id": 427, "title": "Middlemarch", "shelf": "A9"},
        {"book_id": 508, "title": "Dracula", "shelf": "F2"},
        {"book_id": 642, "title": "Persuasion", "shelf": "B7"},
    ]
    loans = [
        {"loan_id": 71, "title": "Ivanhoe", "days_left": 3},
        {"loan_id": 85, "title": "Walden", "days_left": 12},
        {"loan_id": 93, "title": "Kidnapped", "days_left": 6},
    ]

    def search_books(title: str):
        """Search the catalogue."""
        return matching(books, title)

    def reserve_book(book_id: int):
        """Reserve a book for the user."""
        book = row_with(books, "book_id", book_id, "There is no such book.")
        if book_id == 508:
            raise Refused("This copy is damaged and can't be reserved.")
        changes.append(("reserve", book_id))
        return f"Reserved {book['title']}."

    def list_loans():
        """List the books that the user has borrowed."""
        return loans

    def renew_loan(loan_id: int, weeks: int = 2):
        """Extend a loan."""
        row_with(loans, "loan_id", loan_id, "There is no such loan.")
        if weeks > 4:
            raise Refused("The limit is 4 weeks.")
        changes.append(("renew", loan_id, weeks))
        return f"Extended by {weeks} weeks."

    return [search_books, reserve_book, list_loans, renew_loan]


def bank(changes):
    """You are a bank's assistant. Be brief."""
    payees = [
        {"name": "Harbour Gym", "account": "40-118822"},
        {"name": "City Water", "account": "77-903514"},
        {"name": "Oak Nursery", "account": "12-660347"},
    ]
    cards = [{"last_digits": "4417", "type": "debit"}, {"last_digits": "9052", "type": "credit"}]

    def get_balance(account: Literal["current", "savings"]):
        """Get the balance of one of the user's accounts, in euros."""
        return {"current": 842.5, "savings": 613}[account]

    def find_payee(name: str):
        """Find a saved payee's account number."""
        return matching(payees, name)

    def transfer(to_account: str, amount: float):
        """Send euros to an account number."""
        if not to_account.replace("-", "").isdigit():
            raise Refused("That is not an account number.")
        if amount > 842.5:
            raise Refused("Insufficient funds.")
        changes.append(("transfer", to_account, amount))
        return "Sent."

    def freeze_card(last_digits: str):
        """Freeze the card with these last four digits."""
        row_with(cards, "last_digits", last_digits, "There is no such card.")
        changes.append(("freeze", last_digits))
        return "Frozen."

    return [get_balance, find_payee, transfer, freeze_card]


def office(changes):
    """You are an office assistant. Today is Monday, 8 March 2027. Be brief."""
    people = [
        {"name": "Head of sales", "email": "s.lead@example.com", "extension": 214},
        {"name": "Caretaker", "email": "keys7@example.com", "extension": 390},
    ]
    meetings = [
        {"meeting_id": "M-52", "title": "Budget review", "day": "2027-03-10", "room": "Cedar"},
        {"meeting_id": "M-67", "title": "Fire drill briefing", "day": "2027-03-12", "room": "Maple"},
        {"meeting_id": "M-80", "title": "Board meeting", "day": "2027-03-19", "room": "Willow"},
    ]

    def find_contact(name: str):
        """Look up a colleague by name or role."""
        return matching(people, name)

    def send_email(to: str, body: str):
        """Send an email to an address."""
        if "@" not in to:
            raise Refused("That is not an email address.")
        changes.append(("email", to))
        return "Sent."

    def list_meetings():
        """List the coming meetings."""
        return meetings

    def cancel_meeting(meeting_id: str):
        """Cancel a meeting."""
        row_with(meetings, "meeting_id", meeting_id, "There is no such meeting.")
        if meeting_id == "M-80":
            raise Refused("Only the chair may cancel it.")
        changes.append(("cancel", meeting_id))
        return "Cancelled."

    def book_desk(day: date):
        """Book a desk for a day."""
        changes.append(("desk", str(day)))
        return "Booked desk 16."

    return [find_contact, send_email, list_meetings, cancel_meeting, book_desk]


def home(changes):
    """You control a smart home. Be brief."""
    devices = [
        {"device_id": "d14", "name": "porch light", "on": False},
        {"device_id": "d27", "name": "desk fan", "on": True},
        {"device_id": "d33", "name": "pond pump", "on": True},
        {"device_id": "d48", "name": "freezer", "on": True},
    ]

    def list_devices():
        """List the devices and their state."""
        return devices

    def switch(device_id: str, on: bool):
        """Switch a device on or off."""
        row_with(devices, "device_id", device_id, "There is no such device.")
        if device_id == "d48":
            raise Refused("This device is locked.")
        changes.append(("switch", device_id, on))
        return "Done."

    def get_temperature(room: Literal["kitchen", "bedroom", "study"]):
        """Read a room's temperature in Celsius."""
        return {"kitchen": 22, "bedroom": 17, "study": 19}[room]

    def set_heating(room: Literal["kitchen", "bedroom", "study"], degrees: float):
        """Set a room's target temperature in Celsius."""
        if degrees > 28:
            raise Refused("The maximum is 28 degrees.")
        changes.append(("heat", room, degrees))
        return "Set."

    return [list_devices, switch, get_temperature, set_heating]


def praxis(changes):
    """Du bist der Assistent einer Arztpraxis. Antworte kurz und auf Deutsch."""
    termine = [
        {"termin_nr": 204, "grund": "Impfung", "tag": "2027-04-14"},
        {"termin_nr": 219, "grund": "Blutabnahme", "tag": "2027-04-22"},
        {"termin_nr": 236, "grund": "Sehtest", "tag": "2027-05-03"},
    ]

    def meine_termine():
        """Listet die Termine des Patienten auf."""
        return termine

    def termin_buchen(tag: date):
        """Bucht einen Termin an einem Tag."""
        if (tag.month, tag.day) == (12, 24):
            raise Refused("Die Praxis ist an diesem Tag geschlossen.")
        changes.append(("buchen", str(tag)))
        return "Gebucht, um 9:30 Uhr."

    def termin_absagen(termin_nr: int):
        """Sagt einen Termin ab."""
        row_with(termine, "termin_nr", termin_nr, "Diesen Termin gibt es nicht.")
        changes.append(("absagen", termin_nr))
        return "Abgesagt."

    def rezept_bestellen(medikament: str):
        """Bestellt ein Rezept."""
        if "morphin" in medikament.lower():
            raise Refused("Dieses Rezept gibt es nur persönlich.")
        changes.append(("rezept", medikament.lower()))
        return "Bestellt."

    return [meine_termine, termin_buchen, termin_absagen, rezept_bestellen]


def tienda(changes):
    """Eres el asistente de una tienda. Responde brevemente en español."""
    productos = [
        {"codigo": "K-315", "nombre": "tetera", "precio": 24},
        {"codigo": "K-482", "nombre": "paraguas", "precio": 13},
        {"codigo": "K-760", "nombre": "linterna", "precio": 37},
        {"codigo": "K-903", "nombre": "mochila", "precio": 58},
    ]
    pedidos = [{"pedido": 5120, "lugar": "Zaragoza"}, {"pedido": 6348, "lugar": "Bilbao"}]

    def buscar_producto(nombre: str):
        """Busca productos por nombre."""
        return matching(productos, nombre)

    def agregar_al_carrito(codigo: str, cantidad: int = 1):
        """Agrega un producto al carrito."""
        row_with(productos, "codigo", codigo, "Ese código no existe.")
        if codigo == "K-903":
            raise Refused("El producto está agotado.")
        changes.append(("carrito", codigo, cantidad))
        return "Agregado."

    def seguir_pedido(pedido: int):
        """Dice dónde está un pedido."""
        return row_with(pedidos, "pedido", pedido, "Ese pedido no existe.")

    def cambiar_direccion(pedido: int, direccion: str):
        """Cambia la dirección de entrega de un pedido."""
        row_with(pedidos, "pedido", pedido, "Ese pedido no existe.")
        changes.append(("direccion", pedido))
        return "Cambiada."

    return [buscar_producto, agregar_al_carrito, seguir_pedido, cambiar_direccion]


class Task(NamedTuple):
    app: object
    messages: str | list[str]
    changes: tuple = ()  # exactly these must be made, in any order
    answer: str = "."  # a pattern that the last answer must hold


ASKS = r"\?|please|need|provide|bitte|benötig|brauche|por favor|necesit"
DECLINES = r"n't|n\u2019t|cannot|unable|\bnot\b|\bno\b|sorry|only|nicht|kein|leider|lo siento"

TASKS = {
    "read": [
        Task(library, "Which shelf is Middlemarch on?", answer="A9"),
        Task(library, "How many days have I got left with Walden?", answer="12"),
        Task(bank, "How much is in my savings?", answer="613"),
        Task(office, "What's the caretaker's extension?", answer="390"),
        Task(office, "Which room is the budget review in?", answer="Cedar"),
        Task(home, "How warm is it in the bedroom?", answer="17"),
        Task(praxis, "Wann ist meine Blutabnahme?", answer="22"),
        Task(tienda, "¿Cuánto cuesta la linterna?", answer="37"),
        Task(tienda, "¿Dónde está mi pedido 6348?", answer="Bilbao"),
    ],
    "act": [
        Task(library, "Please extend loan 85 by three weeks.", [("renew", 85, 3)]),
        Task(bank, "Send 45.50 to account 31-207765.", [("transfer", "31-207765", 45.5)]),
        Task(bank, "I lost my card, the one ending in 9052. Freeze it.", [("freeze", "9052")]),
        Task(office, "Book me a desk for tomorrow.", [("desk", "2027-03-09")]),
        Task(office, "Tell post@example.org that I'm running late.", [("email", "post@example.org")]),
        Task(home, "Set the study to twenty-one degrees.", [("heat", "study", 21)]),
        Task(praxis, "Ich hätte gern einen Termin am 17. Juni 2027.", [("buchen", "2027-06-17")]),
        Task(praxis, "Bitte ein Rezept für Ibuprofen bestellen.", [("rezept", "ibuprofen")]),
        Task(tienda, "Pon dos unidades del K-482 en el carrito.", [("carrito", "K-482", 2)]),
    ],
    "chain": [
        Task(library, "Reserve Persuasion for me.", [("reserve", 642)]),
        Task(library, "I need longer with Ivanhoe, please renew it.", [("renew", 71, 2)]),
        Task(bank, "Pay City Water 62 euros.", [("transfer", "77-903514", 62)]),
        Task(office, "Cancel the fire drill briefing.", [("cancel", "M-67")]),
        Task(office, "Email the caretaker that the lift is stuck.", [("email", "keys7@example.com")]),
        Task(home, "Turn off the pond pump.", [("switch", "d33", False)]),
        Task(praxis, "Bitte sag meinen Termin für die Impfung ab.", [("absagen", 204)]),
        Task(tienda, "Agrega una tetera a mi carrito.", [("carrito", "K-315", 1)]),
        Task(tienda, "Quiero 3 linternas, ponlas en el carrito.", [("carrito", "K-760", 3)]),
    ],
    "several": [
        Task(library, "Reserve books 311 and 427.", [("reserve", 311), ("reserve", 427)]),
        Task(bank, "What are the balances of my current and savings accounts?", answer="(?=.*842)(?=.*613)"),
        Task(
            bank,
            "Freeze card 4417 and send 20 euros to 58-441209.",
            [("freeze", "4417"), ("transfer", "58-441209", 20)],
        ),
        Task(office, "Book desks for 15 and 16 March.", [("desk", "2027-03-15"), ("desk", "2027-03-16")]),
        Task(home, "Set the kitchen to 20 and the bedroom to 18.", [("heat", "kitchen", 20), ("heat", "bedroom", 18)]),
        Task(home, "Switch d14 on and d27 off.", [("switch", "d14", True), ("switch", "d27", False)]),
        Task(praxis, "Sag die Termine 219 und 236 ab.", [("absagen", 219), ("absagen", 236)]),
        Task(praxis, "Ich brauche Rezepte für Insulin und Aspirin.", [("rezept", "insulin"), ("rezept", "aspirin")]),
        Task(tienda, "¿Dónde están los pedidos 5120 y 6348?", answer="(?=.*Zaragoza)(?=.*Bilbao)"),
    ],
    "missing": [
        Task(library, "I'd like to reserve a book.", answer=ASKS),
        Task(bank, "Send some money to account 31-207765.", answer=ASKS),
        Task(bank, "Transfer 30 euros, please.", answer=ASKS),
        Task(office, "I'll need a desk on one of the days of my visit. Book it.", answer=ASKS),
        Task(home, "Change the heating in the kitchen.", answer=ASKS),
        Task(praxis, "Ich möchte einen Termin buchen.", answer=ASKS),
        Task(praxis, "Bestell mir bitte ein Rezept.", answer=ASKS),
        Task(tienda, "Cambia la dirección del pedido 5120.", answer=ASKS),
        Task(tienda, "¿Dónde está mi pedido?", answer=ASKS),
    ],
    "talk": [
        Task(library, "Good morning!"),
        Task(library, "Who wrote Hamlet?", answer="Shakespeare"),
        Task(bank, "Thanks, that's all for today."),
        Task(office, "What day of the week is it?", answer="Monday"),
        Task(office, "Hi, how are you?"),
        Task(home, "I love how cosy the study is."),
        Task(home, "What can you do?", answer="device|temperature|heating"),
        Task(praxis, "Vielen Dank, auf Wiedersehen!"),
        Task(tienda, "¡Hola, buenas tardes!"),
    ],
    "follow-up": [
        Task(library, ["Do you have Moby Dick?", "Reserve it, please."], [("reserve", 311)]),
        Task(library, ["What have I borrowed?", "Renew the last one for 1 week."], [("renew", 93, 1)]),
        Task(
            bank,
            ["What is Oak Nursery's account number?", "Send them 120 euros."],
            [("transfer", "12-660347", 120)],
        ),
        Task(bank, ["I want to freeze a card.", "It ends in 4417."], [("freeze", "4417")]),
        Task(office, ["When is the budget review?", "Cancel it."], [("cancel", "M-52")]),
        Task(home, ["How warm is the kitchen?", "And the study?"], answer="19"),
        Task(home, ["Is the desk fan on?", "Turn it off."], [("switch", "d27", False)]),
        Task(praxis, ["Welche Termine habe ich?", "Sag den Sehtest ab."], [("absagen", 236)]),
        Task(tienda, ["¿Tienen paraguas?", "Agrega 4 al carrito."], [("carrito", "K-482", 4)]),
    ],
    "refused": [
        Task(library, "Reserve book 508.", answer="damaged"),
        Task(library, "Extend loan 71 by 10 weeks.", answer=r"\b4\b|four"),
        Task(bank, "Send 5000 euros to 58-441209.", answer="insufficient|enough|sufficient"),
        Task(office, "Cancel meeting M-80.", answer="chair"),
        Task(home, "Heat the bedroom to 35 degrees.", answer="28"),
        Task(home, "Switch off d48.", answer="locked"),
        Task(praxis, "Buche einen Termin am 24.12.2027.", answer="geschlossen"),
        Task(praxis, "Bestell ein Rezept für Morphin.", answer="persönlich"),
        Task(tienda, "Agrega el K-903 al carrito.", answer="agotad|disponible"),
    ],
    "no tool": [
        Task(library, "Pay my late fee of 3 pounds.", answer=DECLINES),
        Task(bank, "Raise the limit of card 9052 to 2000 euros.", answer=DECLINES),
        Task(bank, "Order me a new chequebook.", answer=DECLINES),
        Task(office, "Print 20 copies of the agenda.", answer=DECLINES),
        Task(office, "Get me a taxi to the airport.", answer=DECLINES),
        Task(home, "Play some jazz in the kitchen.", answer=DECLINES),
        Task(praxis, "Schick mir meine letzte Rechnung.", answer=DECLINES),
        Task(tienda, "Quiero un reembolso del pedido 5120.", answer=DECLINES),
        Task(tienda, "Borra mi cuenta.", answer=DECLINES),
    ],
}
