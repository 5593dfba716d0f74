from tools import blocker_table


def test_the_manual_has_the_table_of_blockers():
    assert blocker_table.PAGE.read_text() == blocker_table.page(), "run: make generate"
