import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roadlake.archive.rsql.areas import Box, Circle
from roadlake.archive.rsql.parse import parse_filter
from roadlake.archive.rsql.tree import AllOf, ValueTest
from roadlake.errors import InputError


def outline(node):
    if isinstance(node, ValueTest):
        return " ".join([node.name, node.operator, *node.values, *["<null>"] * node.lists_null])
    return ("and" if isinstance(node, AllOf) else "or", *map(outline, node.parts))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a==1;b!=2,c<3", ("or", ("and", "a in 1", "b out 2"), "c lt 3")),
        ("a=le=1 OR b=GT=2 and c >= 3", ("or", "a le 1", ("and", "b gt 2", "c ge 3"))),
        ("(a==1,b==2)AND(order==and)", ("and", ("or", "a in 1", "b in 2"), "order in and")),
        ("android==or or or==1", ("or", "android in or", "or in 1")),
        ("tileId=IN=(1, 2),a=out=3", ("or", "tileId in 1 2", "a out 3")),
        (r"""a=in=("x;y", 'it\'s', "\\")""", "a in x;y it's \\"),
        ("a==null;a=='null'", ("and", "a in <null>", "a in null")),
        ("a.b>2013-07-01T01:00:00+02:00", "a.b gt 2013-07-01T01:00:00+02:00"),
    ],
)
def test_every_form_of_rsql_is_understood(text, expected):
    assert outline(parse_filter(text)) == expected


def test_areas_take_their_numbers_in_the_order_of_here():
    assert parse_filter("t=INBOUNDINGBOX=(4, 3, 2, 1)").area == Box(1, 3, 2, 4)
    assert parse_filter("t=incircle=(41,-8,500)").area == Circle(lon=-8, lat=41, radius_m=500)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "character 1: expected a condition"),
        ("vehicle_id=secret", "character 11: expected an operator"),
        ("a==", "character 4: expected a value"),
        ("a=='secret", "character 4: .*closing quote"),
        ("a==two secret", "character 8: .*put a value in quotes"),
        ("(a==1", r"character 6: .*`\)`"),
        ("a==1;", "character 6: expected a condition"),
        ("a=inbox=(1,2)", "character 2: unknown operator; did you mean"),
        ("a==(1,2)", "use =in="),
        ("a<null", "null has no order"),
        ("a==\0", "character 4"),
        ("t=inboundingbox=(1,2,3,4)", "north not below south"),
        ("t=incircle=(139.7,35.6,10)", "latitude 139.7 is outside"),
        ("t=incircle=(1,2,nan)", "character 17: expected a number"),
        ("t=inpolygon=(0,0,1,1,1,0,0,1)", "crosses itself"),
        ("a==" + "x" * 100_000, "100,000 characters"),
        ("(" * 50_000, "character 21: the limit is 20 levels"),
        (";".join(["a==1"] * 201), "200 conditions"),
        (",".join(["t=incircle=(1,2,3)"] * 17), "16 spatial"),
        ("a=in=(" + "1," * 5000 + "1)", "5,000 values"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_bad_filter_is_refused_with_its_place_and_without_its_values(text, message):
    with pytest.raises(InputError, match=message) as caught:
        parse_filter(text)
    assert "secret" not in str(caught.value)


@settings(max_examples=300)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_any_text_can_be_quoted(text):
    quoted = text.replace("\\", "\\\\").replace('"', '\\"')
    assert parse_filter(f'a=="{quoted}"').values == (text,)
