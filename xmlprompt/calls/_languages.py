"""How some languages spell days and small numbers, as `folded` leaves them. Each word has an exact value.

A message's language is not known, so words that are common in another one are left out: "hier", "due" and "once".
"""

_WEEKDAYS = (
    "monday tuesday wednesday thursday friday saturday sunday",
    "montag dienstag mittwoch donnerstag freitag samstag sonntag",
    "lunes martes miercoles jueves viernes sabado domingo",
    "lundi mardi mercredi jeudi vendredi samedi dimanche",
    "lunedi martedi mercoledi giovedi venerdi sabato domenica",
    "segunda terca quarta quinta sexta sabado domingo",
    "周一/星期一 周二/星期二 周三/星期三 周四/星期四 周五/星期五 周六/星期六 周日/星期日/星期天",
)
_NEAR_DAYS = (
    "yesterday today/tonight/this_morning/this_afternoon/this_evening tomorrow after_tomorrow",
    "gestern heute/heute_morgen morgen ubermorgen",
    "ayer hoy/esta_manana manana pasado_manana",
    "- aujourd'hui demain apres-demain",
    "ieri oggi domani dopodomani",
    "ontem hoje amanha depois_de_amanha",
    "昨天 今天/今晚 明天/明晚 后天",
)
_MORNINGS = ("guten morgen", "la manana")  # these name no day
_PAST = ("last/ago/since", "letzten/vor/seit", "pasado/hace", "dernier/il_y_a", "scorso/fa", "passado/atras", "上/前")
_COUNTS = (
    "zwei drei vier funf sechs sieben acht neun zehn elf zwolf",
    "dos tres cuatro cinco seis siete ocho nueve diez - doce",
    "deux trois quatre cinq six sept huit neuf dix onze douze",
    "- tre quattro cinque - sette otto nove dieci undici dodici",
    "dois/duas tres quatro cinco seis sete oito nove dez onze doze",
)


def _numbered(languages: tuple[str, ...], first: int) -> dict[str, int]:
    return {
        word.replace("_", " "): number
        for language in languages
        for number, spellings in enumerate(language.split(), first)
        for word in spellings.split("/")
        if word != "-"
    }


WEEKDAYS = _numbered(_WEEKDAYS, 0)
DAYS_FROM_TODAY = {**_numbered(_NEAR_DAYS, -1), **dict.fromkeys(_MORNINGS)}
LOOKING_BACK = _numbered(_PAST, -1)
SMALL_COUNTS = _numbered(_COUNTS, 2)
