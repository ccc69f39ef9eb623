"""Which of a key's values a reader is given when a publisher's failover has made two of one."""

from types import SimpleNamespace

from contrada.client.core.receiving.conflation import NewestVersions
from contrada.protocol.versions import Version


def value(time, origin, publisher, number):
    version = Version(time, origin, publisher, number)
    return SimpleNamespace(retain_key="k", removed=False, _version=version)


def test_a_repeat_that_is_left_out_does_not_hide_another_publishers_value():
    versions = NewestVersions(knows_all=True, is_view=False, has_removals=False)
    assert versions.admits(value(1, "a", "p", 1), is_seen=False)
    assert not versions.admits(value(3, "b", "p", 1), is_seen=True)
    assert versions.admits(value(2, "b", "q", 1), is_seen=False)


def test_a_copy_is_given_if_the_first_never_reached_the_reader():
    versions = NewestVersions(knows_all=True, is_view=False, has_removals=True)
    assert versions.admits(value(3, "b", "p", 1), is_seen=True)


def test_a_copy_is_left_out_if_an_earlier_process_may_have_read_the_first():
    versions = NewestVersions(knows_all=False, is_view=False, has_removals=True)
    assert not versions.admits(value(3, "b", "p", 1), is_seen=True)
