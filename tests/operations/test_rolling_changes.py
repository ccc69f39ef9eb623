"""A secure cluster is changed under load, and its subscribers notice nothing."""

import shutil
import socket
import ssl

import pytest

import contrada
from contrada.protocol.address import Address
from tests.forking import run
from tests.operations.site import SECURE, WORKER_TOKEN, Site, hang_up
from tests.processes import PATIENCE_SECONDS, wait_until
from tests.recovery.stream import streaming


def served_certificate(site, name, authority):
    address, context = Address.parse(site.urls[name]), ssl.create_default_context(cafile=authority)
    with context.wrap_socket(socket.create_connection(address), server_hostname=address.host) as s:
        return s.getpeercert(binary_form=True)


def expect_certificates_on_disk_to_be_served(site, authority):
    for name in site.running:
        on_disk = ssl.PEM_cert_to_DER_cert((site.certs / f"{name}.pem").read_text())
        assert served_certificate(site, name, authority) == on_disk


def prepare_next_authority(site, folder):
    """Returns a folder with a whole new set of files."""
    folder.mkdir()
    with Site(folder, **site.settings) as other:
        other.save()
        return other.certs


def test_brokers_come_go_and_restart_and_certificates_change_under_load(tmp_path):
    with Site(tmp_path, **SECURE) as site:
        site.add("hub", data_dir="hub")
        site.add("old", "hub", data_dir="old")
        site.add("east", "hub", data_dir="east")
        first_digest = site.save()
        site.start("hub", "old", "east")
        site.add("new", "hub", data_dir="new")
        next_certs = prepare_next_authority(site, tmp_path / "next")
        authority, both = site.certs / "ca.pem", tmp_path / "both.pem"
        both.write_text(authority.read_text() + (next_certs / "ca.pem").read_text())
        urls, options = site.urls, {"tls": both, "token": WORKER_TOKEN}

        # A publisher that changes brokers may be reordered, so each of these has one way out.
        with streaming(urls["east"], [urls["old"], urls["new"]], **options) as stream:
            watcher = site.enter_context(contrada.connect_sync(urls["east"], **options))
            notes = watcher.subscribe("note IS NOT NULL")

            second_digest = site.save()
            site.reload("hub")
            site.start("new")
            stream.expect_to_flow()
            assert {name: each["config"] for name, each in site.status("new").items()} == {
                **dict.fromkeys(["old", "east"], first_digest),
                **dict.fromkeys(["hub", "new"], second_digest),
            }

            with contrada.connect_sync(urls["old"], **options) as publisher:
                for note in range(500):
                    publisher.publish({"note": note})
            site.stop("old")
            site.remove("old")
            site.save()
            site.reload()
            stream.expect_to_flow()
            assert set(site.status("east")["hub"]["links"]) == {"east", "new"}

            before = served_certificate(site, "hub", authority)
            site.save(renew=True)
            assert served_certificate(site, "hub", authority) == before
            site.reload()
            assert served_certificate(site, "hub", authority) != before
            expect_certificates_on_disk_to_be_served(site, authority)
            stream.expect_to_flow()

            shutil.copy(both, authority)
            site.reload()
            shutil.copytree(
                next_certs, site.certs, ignore=lambda *_: ["ca.pem"], dirs_exist_ok=True
            )
            site.reload()
            shutil.copy(next_certs / "ca.pem", authority)
            site.reload()
            expect_certificates_on_disk_to_be_served(site, next_certs / "ca.pem")

            for name in ("east", "hub", "new"):
                site.stop(name)
                stream.publish_a_while()
                site.start(name)
                stream.expect_to_flow()

            watcher.publish({"note": 500})
            assert [notes.get(PATIENCE_SECONDS)["note"] for _ in range(501)] == list(range(501))
            wait_until(lambda: not notes.pending_origins)
            assert notes.gaps == []


def test_a_bad_file_changes_nothing_and_a_revoked_user_is_cut_off(tmp_path):
    with Site(tmp_path, **SECURE) as site:
        site.add("hub")
        digest = site.save()
        site.start("hub")
        broker, url = site.running["hub"], site.urls["hub"]
        worker = site.enter_context(contrada.connect_sync(url, **site.options(WORKER_TOKEN)))
        admin = site.enter_context(contrada.connect_sync(url, **site.options()))
        seen_by_worker, seen_by_admin = worker.subscribe(), admin.subscribe()

        def expect_refusal(*mistakes):
            line = hang_up(broker, "[hub] reload")
            assert f" ERROR [hub] reload refused: config {digest} stays in force" in line
            assert all(mistake in line for mistake in mistakes), line

        site.path.write_text("brokers: {hub: {adress: x}}\nlinks: [[hub, ghost]]")
        expect_refusal("cluster.yaml:1", "adress", "cluster.yaml:2", "ghost")
        site.path.unlink()
        expect_refusal("cluster.yaml")
        del site.settings["users"]["worker"]
        site.settings["cluster"] = "renamed"
        site.save()
        expect_refusal("only a restart can change the cluster's name")
        del site.settings["cluster"]
        site.save()
        (site.certs / "hub.key").write_text("")
        expect_refusal("hub.key")
        flags = ("--url", url, "--ca", site.certs / "ca.pem", "--token", WORKER_TOKEN)
        assert run("pub", *flags, "n=1").returncode == 0
        assert seen_by_worker.get(PATIENCE_SECONDS)["n"] == 1

        new_digest = site.save()
        assert hang_up(broker, "[hub] reload").endswith(f"config {new_digest} is in force")
        admin.publish({"n": 2})
        assert [seen_by_admin.get(PATIENCE_SECONDS)["n"] for _ in range(2)] == [1, 2]
        with pytest.raises(contrada.ConnectError, match="not that of any user"):
            seen_by_worker.get(PATIENCE_SECONDS)
        refused = run("status", *flags)
        assert (refused.returncode, "not that of any user" in refused.stderr) == (1, True)
        assert WORKER_TOKEN not in "".join([refused.stderr, *broker.messages])
