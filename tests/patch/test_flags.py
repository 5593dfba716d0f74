"""Flag edits on every shape of command."""

import copy
import subprocess
import sys

import pytest

from podpatch.errors import Refusal
from podpatch.patch.flags import FlagItems, edit_flags, read_flags

ENV = [{"name": "NODE"}, {"name": "QUOTED", "value": "it's"}, {"name": "VIA", "value": "$(QUOTED)"}]


def listed(words, **more):
    return {"name": "app", "command": words.split() if isinstance(words, str) else words, "env": ENV, **more}


def script(text, *more):
    return listed(["/bin/sh", "-c", text, *more])


@pytest.mark.parametrize(
    ("before", "flags", "after"),
    [
        ("app --a=1 --b=2", {"a": "3"}, "app --a=3 --b=2"),
        ("app --a=1 file", {"--new_one": "x"}, "app --a=1 --new-one=x file"),
        ("app --a=1 --b=2", {"a": None, "absent": None}, "app --b=2"),
        ("app --a=1 --b=2 --a=3", {"a": "4"}, "app --a=4 --b=2"),
        ("app --a=1 --b=2 --a=1", {"a": "1"}, "app --a=1 --b=2"),
        ("app --a=1 --b=2 --a 3", {"a": None}, "app --b=2"),
        ("app --a=1 --b=2", {"a": ("1", "5", "6")}, "app --a=1 --a=5 --a=6 --b=2"),
        ("app --a=1 --b=2", {"a": ()}, "app --b=2"),
        ("app --a=1", {"a": None, "b": "2"}, "app --b=2"),
        ("app --ab=1 --a-b=2", {"a": "3"}, "app --ab=1 --a-b=2 --a=3"),
        ("app --name x -v 2", {"v": "4", "dir": "/d", "on": "true"}, "app --name x -v 4 --dir /d --on=true"),
        ("app --name x", {"name": "-x"}, "app --name=-x"),
        ("app --score -998 --b", {"score": "-1"}, "app --score -1 --b"),
        ("app -v3 --b", {"v": "4"}, "app -v=4 --b"),
        ("app --on --b", {"on": "true", "b": "false"}, "app --on --b=false"),
        ("app --masquerade-all file", {"masquerade-all": None}, "app file"),
        ("app -log_dir=/a", {"log-dir": "/b", "log-file": "f"}, "app -log_dir=/b -log_file=f"),
        ("app -W -f a.conf", {"p": "pid"}, "app -W -f a.conf -p pid"),
        ("app serve", {"a": "1"}, "app serve --a=1"),
        ("app --a=1 -- --b=2", {"b": "3"}, "app --a=1 --b=3 -- --b=2"),
        ("other --a=1 -- file", {"a": "2"}, "other --a=2 -- file"),
        ("other --dir /lib/app --a=1", {"dir": "/x"}, "other --dir /x --a=1"),
        ("hyperkube proxy --a=1", {"a": "2"}, "hyperkube proxy --a=2"),
        (
            "/go-runner --a=1 --also-stdout /bin/app --b=2",
            {"a": "3"},
            "/go-runner --a=1 --also-stdout /bin/app --b=2 --a=3",
        ),
        ("/go-runner --log /var/app /bin/app --b=2", {"log": None}, "/go-runner --log /var/app /bin/app --b=2"),
        ("/go-runner --a=1 /bin/other --a=2", {"a": "3"}, "/go-runner --a=1 /bin/other --a=3"),
        ("watch --a=1 -- other --a=2", {"a": "3"}, "watch --a=1 -- other --a=3"),
        ("tini -- other", {"a": "1"}, "tini -- other --a=1"),
        ("env X=/bin/app nice -n 5 app --a=1", {"n": None, "a": "2"}, "env X=/bin/app nice -n 5 app --a=2"),
        ("app --g=A=1,B=2,C=3", {"g": {"D": "4", "A": "0", "B": None}}, "app --g=A=0,C=3,D=4"),
        ("app --g=A=1 --b --g=B=2,A=1", {"g": {"A": None, "C": "3"}}, "app --b --g=B=2,C=3"),
        ("app --g=A=1", {"g": {"A": None}}, "app"),
        ("app --g=", {"g": {"A": "1"}}, "app --g=A=1"),
        ("app", {"g": {"A": "1"}, "h": {"A": None}}, "app --g=A=1"),
    ],
)
def test_a_list_and_a_shell_line_change_alike(before, flags, after):
    container = listed(before)
    untouched = copy.deepcopy(container)
    edited = edit_flags(container, flags, {})
    assert edited == listed(after)
    assert container == untouched
    assert edit_flags(edited, flags, {}) == edited
    line = "mkdir /lib/app; exec {} 1>>/var/log/app 2>&1"
    assert edit_flags(script(line.format(before)), flags, {}) == script(line.format(after))


@pytest.mark.parametrize(
    ("before", "items", "after"),
    [
        ("app --p=A,B,C", FlagItems(("D", "A"), ("B", "Z")), "app --p=A,C,D"),
        ("app --p=A --b --p=B", FlagItems(("B",), ("A",)), "app --b --p=B"),
        ("app --p *,x", FlagItems(("-y",), ()), "app --p *,x,-y"),
        ("app", FlagItems(("A", "B"), ()), "app --p=A,B"),
        ("app", FlagItems((), ("A",)), "app"),
    ],
)
def test_items_are_added_last_and_the_others_stay(before, items, after):
    assert edit_flags(listed(before), {}, {"p": items}) == listed(after)


@pytest.mark.parametrize(
    ("before", "flags", "after"),
    [
        ("app \\\n  --a=1 \\\n  --b=2\n", {"c": "3"}, "app \\\n  --a=1 \\\n  --b=2 \\\n  --c=3\n"),
        ("app \\\n  --a=1 \\\n  --b=2\necho", {"b": None}, "app \\\n  --a=1\necho"),
        ("app \\\n  --a 1 --b 2 \\\n  >log", {"a": None}, "app \\\n  --b 2 \\\n  >log"),
        ("app \\\n  --a x\n", {"b": "y"}, "app \\\n  --a x \\\n  --b y\n"),
        ("app --a=1\\\n  --b=x\\\ny", {"a": "2", "b": "xy"}, "app --a=2\\\n  --b=x\\\ny"),
        ('app --a="1" --b=2', {"a": 'x"$y', "c": "3"}, 'app --a="x\\"\\$y" --b=2 --c=3'),
        ("app '--a=1' '--b=2'", {"a": "2", "c": "3"}, "app '--a=2' '--b=2' '--c=3'"),
        ("app --a=1", {"a": "x y;z", "b": ""}, "app --a='x y;z' --b=''"),
        ("app --a=1", {"a": "$(NODE):80"}, "app --a='$(NODE):80'"),
        ("app --a=$(NODE) --b=$$$$", {"a": "$(NODE)", "c": "$$(NODE)"}, "app --a=$(NODE) --b=$$$$ --c='$$(NODE)'"),
        ("app --a=${IP} --b=$(hostname -f)", {"a": "${IP}"}, "app --a='${IP}' --b=$(hostname -f)"),
        ("app --a=1 2>&1 | tee --a=1 /log/app", {"a": "2", "b": "3"}, "app --a=2 --b=3 2>&1 | tee --a=1 /log/app"),
        ("app >log --a=1 # --b=2", {"a": "2", "b": None}, "app >log --a=2 # --b=2"),
        ("app --v x>log", {"v": "2"}, "app --v 2 >log"),
        ("echo é app --a=0; X=1 app --a=1 &\nwait", {"a": "2"}, "echo é app --a=0; X=1 app --a=2 &\nwait"),
        ("app --cleanup; exec app --a=1", {"a": "2"}, "app --cleanup; exec app --a=2"),
        ("V=$(app --version); app --a=1", {"a": "2"}, "V=$(app --version); app --a=2"),
        ("cat <<E\napp --a=0\nE\napp --a=1", {"a": "2"}, "cat <<E\napp --a=0\nE\napp --a=2"),
        ("while :; do app --a=1; done", {"b": "2"}, "while :; do app --a=1 --b=2; done"),
        ("exec 3>f; exec other --a=1; exec 4>g", {"a": "2"}, "exec 3>f; exec other --a=2; exec 4>g"),
        ("other --a=1 >log", {"a": "2"}, "other --a=2 >log"),
        ("echo 1 >/proc/$$/oom_score_adj && app --a=1", {"a": "2"}, "echo 1 >/proc/$$/oom_score_adj && app --a=2"),
        ("app \\\n  --a=1 \\\n", {"b": "2"}, "app \\\n  --a=1 \\\n  --b=2 \\\n"),
        ("app --a=1 \\\n\necho --b=1", {"b": "2"}, "app --a=1 --b=2 \\\n\necho --b=1"),
        ("app --a `# it's on` \\\n --b=1", {"a": "false", "b": "2"}, "app --a=false `# it's on` \\\n --b=2"),
        ("mkdir /lib/app -p; exec other --a=1", {"a": "2"}, "mkdir /lib/app -p; exec other --a=2"),
        ("chown app -R /d; app --a=1", {"a": "2"}, "chown app -R /d; app --a=2"),
        ("exec -a app other --a=1", {"a": "2", "b": "3"}, "exec -a app other --a=2 --b=3"),
        ("python3 -u x.py --v=1", {"new": "2"}, "python3 -u x.py --v=1 --new=2"),
        ("app --a=1 $MORE >log", {"b": "2"}, "app --a=1 $MORE --b=2 >log"),
    ],
)
def test_a_script_changes_only_in_the_words_concerned(before, flags, after):
    assert edit_flags(script(before), flags, {}) == script(after)


@pytest.mark.parametrize(
    "shell", ["bash -ec", "/usr/bin/timeout 9 /bin/bash -euo pipefail -c", "busybox sh -c --", "bash --login -c -x"]
)
def test_the_script_is_found_behind_the_shells_options(shell):
    container = listed(shell, args=["app --a=1", "--a=9"])
    assert edit_flags(container, {"a": "2"}, {}) == listed(shell, args=["app --a=2", "--a=9"])


def test_flags_that_a_script_passes_on_are_edited_in_their_list():
    edited = edit_flags(script('exec app --a=1 "$@"', "sh", "--b=2"), {"a": "x y", "b": "3", "c": "x y"}, {})
    assert edited == script("exec app --a='x y' \"$@\"", "sh", "--b=3", "--c=x y")


def test_a_variable_beside_the_passed_on_flags_does_not_hide_them():
    edited = edit_flags(script('app $MORE "$@"', "sh", "--a=1"), {"a": "2"}, {})
    assert edited == script('app $MORE "$@"', "sh", "--a=2")


def test_command_and_args_are_one_line():
    edited = edit_flags(listed("app --a", args=["1", "--b=2"]), {"a": "3", "c": "4"}, {})
    assert edited == listed("app --a", args=["3", "--b=2", "--c=4"])


def test_args_alone_go_to_the_images_entry_point():
    edited = edit_flags({"name": "app", "args": ["--dir", "/lib/app"]}, {"dir": "/x"}, {})
    assert edited == {"name": "app", "args": ["--dir", "/x"]}


def test_program_chooses_among_commands():
    assert edit_flags(script("one --a=1 | two --a=1"), {"a": "2"}, {}, "two") == script("one --a=1 | two --a=2")


def test_values_read_as_a_patch_would_type_them():
    container = script("""app --a --b="x y" -v2 --c_d 1 --c-d=$(NODE) '--e=$$(NODE)$$$$'""")
    assert read_flags(container) == {
        "a": ["true"],
        "b": ["x y"],
        "v": ["2"],
        "c-d": ["1", "$(NODE)"],
        "e": ["$$(NODE)$$"],
    }


def test_a_value_that_the_shell_computes_stays_so_when_carried_to_another_command():
    values = read_flags(script('app --a="${IP}":80'))["a"]
    assert edit_flags(script("app --a=1"), {"a": tuple(values)}, {}) == script('app --a="${IP}":80')


def test_a_crowded_item_does_not_stop_changes_to_other_flags():
    edited = edit_flags(listed(["app", "--a=1 --b=2", "--c=3"]), {"c": "4"}, {})
    assert edited == listed(["app", "--a=1 --b=2", "--c=4"])


@pytest.mark.parametrize(
    ("container", "flags", "reason"),
    [
        ({"name": "app"}, {"a": "1"}, "no command or args"),
        ({"name": "app", "args": ["--a=1"]}, {"a": None}, "image's default arguments"),
        (listed(["app", 1]), {"a": "1"}, "lists of text"),
        (listed(["app", "--a=1 --b=2"]), {"a": "3"}, "shares one list item"),
        (listed(["app", "--a=1 --b=2"]), {"b": None}, "shares one list item"),
        (listed(["app", "--a 1"]), {"a": "3"}, "shares one list item"),
        (listed(["app --a=1"]), {"a": "3"}, "inside one word"),
        (listed("env -i other"), {"a": "3"}, "unclear which program"),
        (listed("app --on --b=1 file"), {"b": None}, "alter the meaning of flag 'on'"),
        (listed("watch --a=1 -- other --a=2"), {"a": None}, "alter the meaning of flag 'a'"),
        (script("one --a | two --a"), {"a": "1"}, "unclear which command"),
        (script("if x; then exec app --a; else exec app; fi"), {"a": "1"}, "in 2 places"),
        (script("exec sh -c 'app --a=1'"), {"a": "2"}, "inside one word"),
        (script("exec su -l -s /bin/x me -c 'app --a=1'"), {"a": "2"}, "inside one word"),
        (script("app --a='1"), {"a": "2"}, "can't be read"),
        (script("app --g=$GATES"), {"g": {"A": "1"}}, "come from a variable"),
        (listed("app --g=$(NODE)"), {"g": {"A": None}}, "come from a variable"),
        (script('F="--a=1 --b"; app $F'), {"a": None}, "through a variable"),
        (script("app $@", "sh", "--a=1"), {"a": None}, "through a variable"),
        (script('app "$0" "$@"', "--a=1", "--b=2"), {"a": None}, "through a variable"),
        (script('shift; app "$@"', "sh", "x", "--a=1"), {"a": None}, "through a variable"),
        (script('set -- --a=1; app "$@"'), {"a": None}, "through a variable"),
        (script("app ${X:+--a}"), {"a": None}, "through a variable"),
        (script("app $(test -f x && echo --a=1)"), {"a": None}, "a command's output"),
        (script("exec flock /lock/app -c 'app --a=1'"), {"a": "2"}, "inside one word"),
        (listed("app"), {"a": "$(NOD)"}, "not in the container's env. Did you mean 'NODE'"),
        (script("app"), {"a": "$(VIA)"}, "holds a single quote"),
        (listed("app"), {"a=1": "x"}, "not a flag's name"),
        (listed("app"), {"a;reboot": "x"}, "not a flag's name"),
        (listed("app"), {"g": {"A": "1,B=2"}}, "holds a comma"),
        (listed("app"), {"a": "\0"}, "NUL"),
        (listed("app"), {"a": "x" * 2**17}, "128 KiB"),
    ],
)
def test_what_cannot_be_edited_safely_is_refused(container, flags, reason):
    with pytest.raises(Refusal, match=reason):
        edit_flags(container, flags, {})


def test_a_misspelt_program_is_refused():
    with pytest.raises(Refusal, match="Did you mean 'server'"):
        read_flags(listed("/bin/server --a"), "servr")


def test_a_plain_list_needs_no_shell_parser():
    code = "\n".join(
        [
            "import sys",
            "from podpatch.patch.flags import read_flags",
            "read_flags({'args': ['--a']})",
            "print('tree_sitter' in sys.modules)",
        ]
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
