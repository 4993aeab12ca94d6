from xml.etree.ElementTree import fromstring

from graphflow import START, Chain, Workflow
from tests.graphs.living_shape import living
from tests.graphs.shape_notation import cases, parse
from tests.graphs.support import add_one, length, loop, same, upper


def texts_in(runnable):
    return [element.text for element in fromstring(runnable._repr_svg_()).findall(".//{*}text")]


def test_mermaid_shows_types_branches_and_nested_graphs():
    inner = loop(add_one, lambda number: "END").compile()
    assert Chain(str).then(length).then(inner).compile().to_mermaid().splitlines() == [
        "flowchart TD",
        '    n0(["START"])',
        '    n1["length"]',
        '    subgraph n2["graph"]',
        '        n2_0(["START"])',
        '        n2_1["again"]',
        '        n2_2(["END"])',
        '        n2_0 -->|"int"| n2_1',
        '        n2_1 -.->|"int"| n2_1',
        '        n2_1 -.->|"int"| n2_2',
        "    end",
        '    n3(["END"])',
        '    n0 -->|"str"| n1',
        '    n1 -->|"int"| n2',
        '    n2 -->|"int"| n3',
    ]


def test_a_workflows_edges_show_their_fields():
    flow = Workflow(str, dict[str, str])
    flow.add_node("upper", upper).add_input(START)
    flow.end.add_input("upper", {"loud": ""}).add_input(START, {"plain": ""}, data_only=True)
    assert flow.compile().to_mermaid().splitlines()[-2:] == [
        '    n1 -->|"loud: str"| n2',
        '    n0 --o|"plain: str"| n2',
    ]


def test_a_name_stays_text():
    name = '"]<b>&x</b>'
    runnable = Chain(str).then(same, name=name).compile()
    assert 'n1["#34;]#60;b#62;#38;x#60;#47;b#62;"]' in runnable.to_mermaid()
    assert name in texts_in(runnable)


def test_a_notebook_gets_a_picture_of_each_everyday_shape():
    for case in [case for case in cases()[:25] if case.merges is not None]:
        assert set(parse(case.text).names) <= set(texts_in(living(case.text, 0)))
