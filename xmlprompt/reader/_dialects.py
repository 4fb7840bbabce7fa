"""How each model family marks calls, reasoning and endings. Every row applies to every reply.

A marker is written as the model writes it. A space in it stands for any spacing or none, `{name}` for a tool's name,
`{json}` for the JSON that must follow, and `{sentence}` for following text that does not start in lower case.
Spacing is always allowed beside a `<|token|>`.
"""

# ruff: noqa: RUF001

from typing import NamedTuple

FURTHER_CALLS = "... (further calls)"
CALL_FORM = '<call>[\n{"name": "tool_1", "arguments": {"parameter": "value"}},\n' + FURTHER_CALLS + "\n]</call>"
NAMES_FORM = '<call>[\n{"name": "tool_1"},\n' + FURTHER_CALLS + "\n]</call>"


class Dialect(NamedTuple):
    """One family's markers. Those made of plain words count only where docs/dialects.md says.

    Attributes:
        family: Its name in the docs.
        calls: What opens a call, or a list of calls.
        separators: What may stand between a tool's name and its arguments.
        call_ends: What closes a call.
        reasoning: What opens reasoning, then each marker that closes it. With no closer, a call or the answer ends it.
        answer: What opens the words for the user, then what closes them, if anything does.
        results: What opens a tool's result or another speaker's turn, which the model can only have made up.
        endings: What ends a turn or parts its messages, and is left out.
        quotes: What stands on both sides of a raw string, in which nothing is escaped.
        exact_values: A part of a tag which shows that tags hold their values with no line ends added around them.
        needs_tools: Whether its reasoning and answer markers are ordinary text when no tools are offered.
    """

    family: str
    calls: tuple[str, ...] = ()
    separators: tuple[str, ...] = ()
    call_ends: tuple[str, ...] = ()
    reasoning: tuple[str, ...] = ()
    answer: tuple[str, ...] = ()
    results: tuple[str, ...] = ()
    endings: tuple[str, ...] = ()
    quotes: tuple[str, ...] = ()
    exact_values: tuple[str, ...] = ()
    needs_tools: bool = False


_THINK = ("<think>", "</think>")

DIALECTS = (
    Dialect("xmlprompt", calls=("<call>",), call_ends=("</call>",)),
    Dialect(
        "Apertus",
        calls=("<|tools_prefix|>",),
        call_ends=("<|tools_suffix|>",),
        reasoning=("<|inner_prefix|>", "<|inner_suffix|>"),
        endings=("<|assistant_end|>",),
    ),
    Dialect(
        "Apriel",
        calls=("<tool_calls>",),
        call_ends=("</tool_calls>",),
        reasoning=("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),
        endings=("[END FINAL RESPONSE]", "<|end|>"),
    ),
    Dialect(
        "Command R",
        calls=("<|START_ACTION|>", "Action: ```json {json}"),
        call_ends=("<|END_ACTION|>",),
        reasoning=("<|START_THINKING|>", "<|END_THINKING|>"),
        endings=("<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|END_OF_TURN_TOKEN|>"),
    ),
    Dialect(
        "DeepSeek",
        calls=("<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜DSML｜function_calls>", "<｜DSML｜tool_calls>"),
        separators=("<｜tool▁sep｜>",),
        call_ends=("<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"),
        reasoning=_THINK,
        endings=("<｜end▁of▁sentence｜>",),
        exact_values=(' string="',),
    ),
    Dialect("FireFunction", calls=("functools{json}",), endings=("<|eot_id|>",)),
    Dialect(
        "Functionary",
        calls=(">>>{name}\n{json}",),
        answer=("all\n{sentence}",),
        endings=(">>>all\n", "<|eot_id|>", "<|eom_id|>"),
        needs_tools=True,
    ),
    Dialect(
        "FunctionGemma",
        calls=("<start_function_call>", "call:{name}{json}"),
        call_ends=("<end_function_call>",),
        results=("<start_function_response>", "<start_of_turn>"),
        endings=("<end_of_turn>",),
        quotes=("<escape>",),
    ),
    Dialect("Gemma 3", calls=("```tool_code\n", "```tool_call\n"), endings=("<end_of_turn>",)),
    Dialect(
        "Gemma 4",
        calls=("<|tool_call>", "call:{name}{json}"),
        call_ends=("<tool_call|>",),
        reasoning=("<|channel>thought", "<channel|>"),
        results=("<|tool_response>", "<|turn>"),
        endings=("<turn|>",),
        quotes=('<|"|>',),
    ),
    Dialect("Gemma 4", calls=("call:{name}{json}",), reasoning=("thought\n",), needs_tools=True),  # tokens stripped
    Dialect(
        "GigaChat",
        calls=("<|function_call|>", "<|message_sep|> function call<|role_sep|>", "function call{json}"),
        endings=("<|message_sep|>", "</s>"),
    ),
    Dialect(
        "GLM",
        calls=("<tool_call>",),
        call_ends=("</tool_call>",),
        reasoning=_THINK,
        results=("<|observation|>",),
        endings=("<|user|>",),
        exact_values=("<arg_value>",),
    ),
    Dialect(
        "gpt-oss",
        calls=(
            "<|channel|>commentary to=",
            "<|channel|>analysis to=",
            "<|start|>assistant to=",
            "to={name} <|channel|>commentary",
        ),
        separators=("<|channel|>commentary", "<|constrain|> json", "json<|message|>", "code<|message|>", "<|message|>"),
        reasoning=("<|channel|>analysis<|message|>", "<|end|>", "<|channel|>final<|message|>"),
        results=("<|start|>functions.", "<|start|>user"),
        endings=(
            "<|start|>assistant",
            "<|channel|>final<|message|>",
            "<|channel|>final <|constrain|> json<|message|>",
            "<|channel|>commentary<|message|>",
            "<|end|>",
            "<|call|>",
            "<|return|>",
        ),
    ),
    Dialect(
        "gpt-oss without its special tokens",
        calls=(
            "assistantcommentary to=functions.{name} json{json}",
            "assistantcommentary to=functions.{name}{json}",
            "assistantanalysis to=functions.{name} json{json}",
            "assistant to=functions.{name}commentary json{json}",
            "commentary to=functions.{name} json{json}",
            "to=functions.{name}commentary json{json}",
        ),
        reasoning=("analysis", "assistantcommentary", "assistantanalysis to=", "assistant to=", "assistantfinal"),
        answer=("assistantfinal",),
    ),
    Dialect(
        "Granite",
        calls=("<|tool_call|>", "<tool_call>"),
        call_ends=("</tool_call>",),
        reasoning=_THINK,
        answer=("<response>", "</response>"),
        endings=("<|end_of_text|>",),
    ),
    Dialect("InternLM", calls=("<|action_start|> <|plugin|>",), call_ends=("<|action_end|>",), endings=("<|im_end|>",)),
    Dialect(
        "Kimi",
        calls=("<|tool_calls_section_begin|>", "<|tool_call_begin|>"),
        separators=("<|tool_call_argument_begin|>",),
        call_ends=("<|tool_call_end|>", "<|tool_calls_section_end|>"),
        reasoning=("◁think▷", "◁/think▷"),
        endings=("<|im_end|>",),
    ),
    Dialect("LFM2", calls=("<|tool_call_start|>",), call_ends=("<|tool_call_end|>",), reasoning=_THINK),
    Dialect(
        "Llama",
        calls=("<|python_tag|>", "<|python_start|>"),
        call_ends=("<|python_end|>",),
        results=("<|start_header_id|>",),
        endings=("<|eot_id|>", "<|eom_id|>", "<|eot|>"),
    ),
    Dialect(
        "LongCat",
        calls=("<longcat_tool_call>",),
        call_ends=("</longcat_tool_call>",),
        reasoning=("<longcat_think>", "</longcat_think>"),
        endings=("</longcat_s>",),
    ),
    Dialect(
        "MiniMax",
        calls=("<minimax:tool_call>",),
        call_ends=("</minimax:tool_call>",),
        reasoning=_THINK,
        endings=("[e~[",),
        exact_values=("<minimax:tool_call>",),
    ),
    Dialect(
        "Mistral",
        calls=("[TOOL_CALLS]",),
        separators=("[CALL_ID] {name}", "[ARGS]"),
        reasoning=("[THINK]", "[/THINK]"),
        results=("[TOOL_RESULTS]",),
        endings=("</s>",),
    ),
    Dialect("Nemotron", calls=("<TOOLCALL>",), call_ends=("</TOOLCALL>",), reasoning=_THINK, endings=("<SPECIAL_12>",)),
    Dialect("OLMo", calls=("<function_calls>",), call_ends=("</function_calls>",), endings=("<|im_end|>",)),
    Dialect("Phi", calls=("<|tool_call|>", "functools{json}"), call_ends=("<|/tool_call|>",), endings=("<|end|>",)),
    Dialect(
        "Qwen and Hermes",
        calls=("<tool_call>",),
        call_ends=("</tool_call>",),
        reasoning=_THINK,
        results=("<tool_response>", "<|im_start|>"),
        endings=("<|im_end|>",),
    ),
    Dialect(
        "ReAct",
        calls=("Action: {name}\n Action Input:", "Action: ``` {json}"),
        reasoning=("Thought:",),
        answer=("Final Answer:",),
        results=("Observation:",),
        needs_tools=True,
    ),
    Dialect(
        "Seed-OSS",
        calls=("<seed:tool_call>",),
        call_ends=("</seed:tool_call>",),
        reasoning=("<seed:think>", "</seed:think>"),
        endings=("<seed:eos>",),
        exact_values=("<seed:tool_call>",),
    ),
)
