"""Edits to a settings file, however it is laid out."""

import json
import tomllib

import pytest
from hypothesis import given, settings, strategies as st

from ctxsnip.clients.always_on import json_text
from ctxsnip.clients.always_on.edits import FileChange, SettingEdit

KEYS = st.sampled_from(["a", "b", "é", "//"])
VALUES = st.recursive(
    st.sampled_from([1, None, "http://a/*b*/", 'é"],']),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
CONTENTS = st.fixed_dictionaries(
    {}, optional={"plugin": st.lists(VALUES, max_size=2), "env": st.dictionaries(KEYS, VALUES), "other": VALUES}
)
GAPS = st.sampled_from(["", "", " ", "\n\t", ' // "note", ]\n', "/* note, } */"])


def spelled(value, draw):
    if not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=draw(st.booleans()))
    pairs = [(f"{json.dumps(key)}:", each) for key, each in value.items()] if isinstance(value, dict) else None
    members = [
        f"{draw(GAPS)}{key}{draw(GAPS)}{spelled(each, draw)}{draw(GAPS)}"
        for key, each in pairs or [("", each) for each in value]
    ]
    inside = ",".join(members) + (draw(st.sampled_from(["", ","])) if members else "") + draw(GAPS)
    return f"[{inside}]" if pairs is None else f"{{{inside}}}"


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(CONTENTS, st.data(), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", "\ufeff"]))
def test_comments_stay_and_reverting_gives_the_same_bytes(tmp_path_factory, content, data, line_end, bom):
    before = (bom + data.draw(GAPS) + spelled(content, data.draw) + data.draw(GAPS)).replace("\n", line_end)
    (file := tmp_path_factory.getbasetemp() / "edited.json").write_bytes(before.encode())
    changes = [
        FileChange(["plugin"], "ours", append=True),
        FileChange(["env", "a"], "x"),
        FileChange(["new", "b"], [2]),
    ]
    edit = SettingEdit(str(file), changes, syntax="JSONC")

    edit.apply(None)
    assert not edit.missing()
    if not isinstance(
        content.get("env", {}).get("a"), dict | list
    ):  # a value that is replaced takes its comments along
        assert file.read_text().count("note") == before.count("note")
        edit.revert()
        assert file.read_bytes() == before.encode()


@pytest.mark.parametrize(
    "before",
    [
        "",
        "#:schema ./schema.json\n# About the screen.\n[tui]\nanimations = false",
        'mcp_servers = {a = {url = "http://127.0.0.1:9"}}\nhooks.Stop = [{hooks = []}]\n',
        'mcp_servers.a.url = "http://127.0.0.1:9"\nmodel = "m"\n\n[tui]\n',
        '[[hooks.Stop]]\nhooks = []\n\n# A.\n[mcp_servers.a]\ncommand = "a"\n[[hooks.Stop]]\nhooks = []\n# End.\n',
    ],
    ids=["empty", "comments", "inline", "dotted", "scattered"],
)
def test_only_our_own_lines_go_from_a_toml_file_that_has_grown(tmp_path, before):
    (file := tmp_path / "config.toml").write_text(before)
    hook = FileChange(["hooks", "Stop"], {"hooks": [{"command": "ours"}]}, append=True)
    changes = [FileChange(["base_url"], "ours"), FileChange(["mcp_servers", "ctxsnip"], {"url": "ours"}), hook]
    edit, later = SettingEdit(str(file), changes, syntax="TOML"), '\n# Later.\n[projects."/a"]\nx = 1\n'

    edit.apply(None)
    during = file.read_text()
    assert tomllib.loads(during)["mcp_servers"]["ctxsnip"] == {"url": "ours"}
    assert during.startswith("#:schema") == before.startswith("#:schema")
    file.write_text(during + later)
    edit.revert()

    assert file.read_text() in (before + later, f"{before}\n{later}")


def test_what_a_client_writes_meanwhile_is_kept_and_a_large_file_makes_no_large_record(tmp_path, monkeypatch):
    file, make = tmp_path / "state.json", json_text.add
    file.write_text(json.dumps({"projects": list(range(30_000))}, indent=2))
    later = file.read_text().replace("{", '{"login": 1,')
    monkeypatch.setattr(json_text, "add", lambda *how: (file.write_text(later), make(*how))[1])
    edit = SettingEdit(str(file), [FileChange(["servers", "ours"], 1)])

    edit.apply(None)

    assert json.loads(file.read_text()).keys() == {"login", "projects", "servers"}
    assert len(repr(edit)) < 1000
    edit.revert()
    assert file.read_text() == later
