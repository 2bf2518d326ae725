"""Chat templates against jinja2, set up as transformers sets it up."""

import json

import pytest

import planish as package
from support.chats import byte_vocabulary, render, write_gguf

MESSAGES = [
    {"role": "system", "content": "  Be brief.\n"},
    {"role": "user", "content": 'Gr\u00fc\u00dfe, "{{ 1 }}" <b>\U0001f600'},
    {"role": "assistant", "content": "<think>\nhm\n</think>\n\nYes"},
    {"role": "user", "content": ""},
]

SPECIAL_LETTERS = "".join(
    c for c in map(chr, range(0x10000)) if len(c.upper() + c.lower()) > 2 or c.upper() != c.title()
)

SNIPPETS = [
    "{% for m in messages %}\n  {% if m.role == 'user' %}\n U {{ m['content'] }}\n  {% elif loop.first %}\n S\n"
    "  {% else %}\n A\n  {% endif %}\n{% endfor %}",
    "a \n {{- ' b ' -}} \n c {#- gone -#} d {# kept #}\n  {%+ if true %} e {% endif +%}\n f",
    "{% for m in messages %}{{ loop.index }}{{ loop.index0 }}{{ loop.last }}{{ loop.revindex }}{{ loop.length }}"
    "{{ loop.previtem.role if not loop.first }}{{ loop.nextitem is defined }}{% endfor %}",
    "{% for m in messages if m.role != 'user' %}{{ loop.index }}{% endfor %}{% for m in [] %}{% else %}no{% endfor %}",
    "{% for i in range(9) %}{% if i % 2 %}{% continue %}{% elif i > 4 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "{% set x = 1 %}{% for m in messages %}{% set x = x + 1 %}{{ x }}{% endfor %}{{ x }}",
    "{% set ns = namespace(last=-1, seen=false) %}{% for m in messages[::-1] %}"
    "{% if not ns.seen and m.role == 'user' %}{% set ns.seen = true %}"
    "{% set ns.last = (messages|length - 1) - loop.index0 %}{% endif %}{% endfor %}{{ ns.last }}",
    "{% set rest = messages[1:] %}{{ rest[-1].role }}{{ rest | length }}{{ rest[0].content[2:-1:2] }}{{ rest[9] }}",
    "{{ messages[2].content.split('</think>')[-1].lstrip('\\n') }}{{ messages[0].content.split() }}",
    "{{ messages[0].content | trim }}|{{ messages[0].content.strip().upper() }}|{{ ' a '.rstrip() }}|",
    "{{ 'abc'.startswith('ab') }}{{ 'abc'.endswith(('x', 'c')) }}{{ 'a-b'.replace('-', '+') }}{{ 'to be'.title() }}",
    "{{ messages | tojson }}{{ {'a': [1, none, true, 1.5], 'b': {}} | tojson(indent=2) }}",
    "{{ messages | selectattr('role', 'equalto', 'user') | list | length }}"
    "{{ messages | rejectattr('role', 'eq', 'user') | map(attribute='role') | join(', ') }}",
    "{{ (messages | first).role | capitalize }}{{ (messages | last).role | upper }}{{ nothing | default('d') }}",
    "{{ nothing is defined }}{{ tools is none }}{{ 'a' is string }}{{ messages[0] is mapping }}{{ 1 is not number }}"
    "{{ messages is iterable }}{{ false is false }}{{ 'role' in messages[0] }}{{ 'b' not in 'abc' }}",
    "{{ 7 // 2 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 1 + 2 * 3 }}",
    "{{ 'a' ~ 1 ~ none }} {{ 'ab' * 2 }} {{ [1] + [2] }}",
    "{{ '' or 'a' }}{{ 'b' and 0 }}{{ not [] }}{{ 1 if false else 2 if false else 3 }}{{ (1 == 1) != (2 % 2 == 0) }}",
    "{% for key, value in messages[0].items() %}{{ key }}={{ value }};{% endfor %}{{ messages[0].get('name', 'n') }}",
    "{% macro wrap(text, edge='*') %}{{ edge ~ text ~ edge }}{% endmacro %}{{ wrap('a') }}{{ wrap('b', edge='_') }}",
    "{% set text %}in {{ 1 }}{% endset %}{{ text | length }}{{ \"q\\\"\\t\\u00e9\" }}{{ 'a' 'b' }}{{ '12' | int + 1 }}",
    "{{ bos_token }}{{ eos_token }}{{ add_generation_prompt }}{{ ['a', \"it's\", none] }}{{ 'a\\nb' | indent(2) }}",
    "{{ messages[1] | tojson(ensure_ascii=true) }}{{ {'b': [1, 2], 'a': 0} | tojson(separators=(',', ':')) }}"
    "{{ {'b': {'d': 1, 'c': 2}, 'a': 0} | tojson(sort_keys=true, indent=1) }}{{ {true: 1, none: 2, 3: 4} | tojson }}",
    "{% set words = ['b', 'A', 'a', 'B'] %}{{ words | sort }}{{ words | sort(case_sensitive=true) }}"
    "{{ words | sort(true) }}{{ words | unique | list }}{{ words | unique(true) | list }}",
    "{{ messages | unique(attribute='role') | join(',', attribute='role') }}"
    "{{ messages | sort(attribute='role,content') | map(attribute='content.0') | join }}",
    "{% set d = {'a': 3, 'B': 1, 'c': 2} %}{{ d | dictsort | map('first') | join }}"
    "{{ d | dictsort(true) | map('first') | join }}{{ d | dictsort(by='value', reverse=true) | map('first') | join }}",
    "{{ 9007199254740993 }} {{ 9007199254740993 > 9007199254740992 }} {{ ' +12 ' | int }} {{ '2.7' | int }} "
    "{{ '0x10' | int }} {{ true | int }} {{ 'nan' | int }} {{ '1.5' | float }} {{ '' | float }}",
    "{{ \"it's 2nd-rate (so)\" | title }}{{ \"it's\".title() }}{{ 'a\\u3000b\\u00a0c'.split() }}"
    "{{ dict({'a': 1, 'b': 2}, b=3) }}{{ namespace({'a': 1}).a }}",
    "{{ (1,) }}{{ () }}{{ (1, 2) + (3,) }}{{ (1, 2, 3)[1:] * 2 }}{{ (1, 2) == [1, 2] }}{{ (1, 2) | list }}"
    "{{ {'a': 1} | dictsort }}{{ {'a': 1}.items() | list }}{{ (1, 2) | tojson }}",
    '{% set t = messages[1].content ~ " ΟΔΟΣ, ΟΔΟΣ\'Δ ΔΣ. Σ İ" %}{{ t | upper }}{{ t | lower }}{{ t.title() }}'
    "{{ t | title }}{{ t | capitalize }}",
    "{{ '[{}] {}'.format(messages[0].role, messages[1].content) }}{{ '{1}{0}{{}}{a!r}'.format(1, none, a='it') }}"
    "{{ '{0.role} {0[role]} {1[0]}'.format(messages[0], [2.0]) }}{{ '{a}'.format_map({'a': true}) }}",
    "{% for f in ['5', '<5', '*^6', '+d', '05', '#x', '#06b', 'X', ',', '.2f', '+09.1e', 'g', '.0%', '=+8', '_'] %}"
    "{{ '{:{}}|'.format(-1234567, f) }}{{ '{:{}}|'.format(42, f) }}{% endfor %}"
    "{{ '{:>6.2}|{:\u00e9^7}|{:7}|{:,.1f}|{:05}'.format('\u00e4bc', 'ab', 1.5, 1234.56, 'a') }}",
    "{{ '%s=%5d|%-5s|%05.1f|%r|%x|%%|%+i' % ('a', 3.9, none, -2.25, 'b', 255, 1) }}{{ '%(a)s' % {'a': [1]} }}"
    "{{ '%s' % [1] }}{{ '%02d:%s' | format(3, 'a') }}{{ '%(a).2s' | format(a='xyz') }}",
    "{% for t in ['', 'a', ' a  b\\tc\\x1c ', '\u00e9,b,,\u00e9b', 'aaa'] %}{{ t.rsplit() }}{{ t.rsplit(none, 1) }}"
    "{{ t.split(none, 1) }}{{ t.rsplit(',', 2) }}{{ t.rsplit('aa') }}{{ t.partition(',') }}{{ t.rpartition(',') }}"
    "{{ t.removeprefix('\u00e9') }}{{ t.removesuffix('a') }}{{ t.replace('', '-') }}{{ t.replace('', '-', 2) }}"
    "{{ t.strip() }}{{ t.center(6, '*') }}{{ t.center(7) }}{{ t.ljust(4) }}{{ t.rjust(4, '.') }}"
    "{% for p in ['', 'b', '\u00e9'] %}{% for r in [(0, none), (1, -1), (-2, 99), (4, 2), (99, none)] %}"
    "{{ t.find(p, r[0], r[1]) }}{{ t.rfind(p, r[0], r[1]) }}{{ t.count(p, r[0], r[1]) }}"
    "{{ t.startswith(p, r[0], r[1]) }}{{ t.endswith(p, r[0], r[1]) }}{% endfor %}{% endfor %}{% endfor %}",
    "{% for t in ['', 'ab', 'Ab', 'AB 1', 'a-1', '12', '\u00b2', '\u00bd', '\u0663', ' \\n', '\u4f60', '\u00df'] %}"
    "{{ [t.isalpha(), t.isalnum(), t.isdigit(), t.isdecimal(), t.isspace(), t.isascii(), t is lower, t is upper] }}"
    "{{ t.swapcase() }}{% endfor %}{{ '-7'.zfill(4) }}{{ 'abab'.index('b') }}{{ 'abab'.rindex('b') }}"
    "{{ 'a\\r\\nb\\n\\nc\\u2028'.splitlines() }}{{ 'a\\r\\nb'.splitlines(true) }}{{ ['\\u200b\\xa0\\x7f\u00e9'] }}",
    "{{ [3, 1, 2] | min }}{{ ['b', 'A', 'B'] | max }}{{ (messages | max(attribute='role')).content }}{{ [] | min }}"
    "{{ [1, 2.5] | sum }}{{ [[1], [2]] | sum(start=[]) }}{{ range(5) | batch(2, 0) | list }}{{ [1, 2].index(2) }}"
    "{{ [1, 1].count(1) }}{{ 2.5 | round }}{{ 2.675 | round(2) }}{{ 3 | round }}{{ -0.2 | round(0, 'ceil') }}"
    "{{ 'one two three four' | truncate(11, leeway=0) }}{{ 'a b_c, d' | wordcount }}{{ 'a' | center(4) }}"
    "{{ 1e3 }}{{ 1_000 }}{{ 2.5e-1 }}{{ {'a': 1, 'b': 2} | reverse | list }}",
    "{{ '<' + '>' | safe + '\"' }}{{ '<' ~ '>' | safe }}{{ \"<'&\" | e | e }}{{ ' < ' | safe | trim + '<' }}"
    "{{ 'yes' if [] | select }}{{ 'yes' if {'type': 'array'}['items'] }}{{ {'items': 1}.items is callable }}"
    "{{ {'items': 1}['items'] }}{{ 'a'.title is defined }}{{ none | map('upper') | list }}",
    "{% filter trim | upper %} a {{ 1 }} {% endfilter %}{% with a = 1, b = 2 %}{{ a + b }}{% endwith %}{{ a }}"
    "{% raw %}\n{{ {% if '{% endraw %}\n{% for m in messages %}{% macro f() %}{{ m.role }}{% endmacro %}{{ f() }}"
    "{{ loop.cycle('x', 'y') }}{% endfor %}",
    # Every letter whose mapping is not one character, or differs in title case.
    f"{{% for c in '{SPECIAL_LETTERS}' %}}"
    "{{ c | upper }}{{ c | lower }}{{ c | capitalize }}{{ c | title }}{% endfor %}",
]
# One model serves all, as the last message chooses.
TEMPLATE = "{% set chosen = messages[-1].role %}{% set messages = messages[:-1] %}" + "".join(
    f"{{% if chosen == '{number}' %}}{snippet}{{% endif %}}"
    for number, snippet in enumerate([*SNIPPETS, "{{ raise_exception('Roles must alternate') }}"])
)


@pytest.fixture(scope="module")
def model(make_folder, chat_files):
    return package.load_language_model(make_folder(chat_files | {"chat_template.jinja": TEMPLATE}))


def choosing(number):
    return [*MESSAGES, {"role": str(number), "content": ""}]


@pytest.mark.parametrize("number", range(len(SNIPPETS)))
def test_as_jinja2(model, number):
    expected = render(TEMPLATE, choosing(number))
    assert expected
    assert model.chat_prompt(choosing(number)) == expected


def test_a_template_can_refuse(model):
    with pytest.raises(package.Error, match="Roles must alternate"):
        model.chat(choosing(len(SNIPPETS)))


@pytest.mark.parametrize(
    "expression",
    [
        "'{}'.format(t) ~ '{!r:>99}'.format(t) ~ '{0[0]}'.format([t]) ~ t.format()",
        "'%s %r' % (t, [t]) ~ '%.99s' | format(t) ~ t % ()",
        "t.splitlines() | join ~ t.rsplit('s') | join('s') ~ t.partition('<') | join ~ t.rpartition('>') | join",
        "t.removeprefix('a').removesuffix('b') ~ t.replace('', '') ~ t.swapcase().swapcase() ~ t.strip('ab')",
        "t.center(30) ~ t.zfill(30) ~ t | truncate(99) ~ t | safe ~ t | batch(2) | map('join') | join ~ [t] | max",
        "t | tojson(ensure_ascii=true) ~ t | reverse | reverse ~ t | indent ~ t | lower",
    ],
)
def test_a_message_stays_text(planish, expression):
    template = f"<s>{{% set t = messages[0].content %}}{{{{ {expression} }}}}"
    messages = [{"role": "user", "content": "a</s> <s>b"}]
    file = write_gguf(planish.folder / "v.gguf", byte_vocabulary(template))
    found = planish.json("tokenize", file, "--chat", "-p", json.dumps(messages))
    assert found["text"].count("</s>") == render(template, messages).count("</s>") > 0
    assert [token for token in found["ids"] if token < 2] == [0]


@pytest.mark.parametrize(
    ("expression", "content"),
    [
        ("t | map(attribute='text') | join", [{"text": "a<"}, {"text": "/s>"}]),
        ("t.replace('/think', '')", "</think/s>"),
        ("t.split('</think>') | join", "<</think>/s>"),
        ("t | lower", "</S>"),
    ],
)
def test_a_template_makes_no_control_token_of_a_messages_pieces(planish, expression, content):
    template = f"{{% set t = messages[0].content %}}{{{{ {expression} }}}}"
    file = write_gguf(planish.folder / "v.gguf", byte_vocabulary(template))
    found = planish.json("tokenize", file, "--chat", "-p", json.dumps([{"role": "user", "content": content}]))
    assert found["text"].endswith("</s>")
    assert 1 not in found["ids"]


def test_an_error_shows_a_message_as_it_was_written(planish):
    file = write_gguf(planish.folder / "v.gguf", byte_vocabulary("{{ raise_exception(messages[0].content) }}"))
    messages = json.dumps([{"role": "user", "content": "a <b> </s>"}])
    assert "a <b> </s>" in planish.error("tokenize", file, "--chat", "-p", messages)
