"""Cluster files to render, and ways to read the result back."""

import os
from functools import cached_property
from pathlib import Path
from unittest import mock

import yaml

from contrada.operations.render.run import render_deployment
from contrada.topology.cluster_file import load_cluster

ROOT = Path(__file__).parents[2]
TARGETS = ("systemd", "compose", "kubernetes")
CHAIN = (ROOT / "configs/chain.yaml").read_text()
LITERAL_TOKEN = "s3cret-of-the-till"

SHOP = f"""
cluster: shop
tls: {{dir: my certs}}
limits: {{drain_timeout: 1m}}
brokers:
  hub:  {{address: "${{HUB_HOST}}:7470", listen: 0.0.0.0:7470, http: 127.0.0.1:8470}}
  east: {{address: 10.1.0.5:7470, data_dir: data/east, retention: {{max_size: 3GiB}}}}
  west: {{address: 10.1.0.5:443, data_dir: /srv/west}}
  till: {{listen: 127.0.0.1:7473, data_dir: none}}
links:
  - [east, hub]
  - [west, east]
  - {{between: [till, east], cost: 2, compression: true}}
users:
  operator: {{token: "${{OPERATOR_TOKEN}}", admin: true}}
  till: {{token: {LITERAL_TOKEN}, publish: "note = 'a\\_b'"}}  # also {LITERAL_TOKEN}
"""

AWKWARD = f"""
cluster: My_Shop.EU
tls: {{dir: certs}}
brokers:
  Zürich_1.A: {{address: "[::1]:7470", data_dir: '/srv/my logs/100%h "$HOME" \\n'}}
  東京: {{address: localhost:7471, data_dir: /home/me/log}}
  010: {{listen: 127.0.0.1:0}}
  NO: {{listen: 127.0.0.1:7473}}
  y: {{listen: 127.0.0.1:7474, stomp: 127.0.0.1:61613}}
  localhost: {{listen: 127.0.0.1:7475}}
  {"long" * 15}1: {{listen: 127.0.0.1:7476}}
  {"long" * 15}2: {{listen: 127.0.0.1:7477}}
links:
  - [東京, Zürich_1.A]
  - [010, 東京]
  - {{between: [y, NO], via: 127.0.0.1:9000}}
  - [NO, 東京]
  - [localhost, 東京]
  - [{"long" * 15}1, 東京]
  - [{"long" * 15}2, 東京]
users:
  José: {{token: {LITERAL_TOKEN}}}
webhooks:
  Köln.orders: {{broker: 東京, filter: TRUE, url: "https://h/{LITERAL_TOKEN}", secret_file: key}}
"""

SOURCES = {"chain": CHAIN, "shop": SHOP, "awkward": AWKWARD}


class Rendered:
    def __init__(self, directory, text, target, **options):
        self.source = directory / "source.yaml"
        self.source.write_text(text)
        self.target, self.out = target, directory / target
        self.report = render_deployment(str(self.source), target, self.out, **options)

    def files(self):
        return {path: path.read_text() for path in self.out.rglob("*") if path.is_file()}

    def services(self):
        return yaml.safe_load((self.out / "compose.yaml").read_text())["services"]

    @cached_property
    def _documents(self):
        return list(yaml.safe_load_all((self.out / "contrada.yaml").read_text()))

    def manifests(self, kind):
        return {each["metadata"]["name"]: each for each in self._documents if each["kind"] == kind}

    def pod(self, name):
        return self.manifests("StatefulSet")[name]["spec"]["template"]["spec"]

    def unit(self, name):
        lines = (self.out / f"{name}.service").read_text().splitlines()
        return dict(line.split("=", 1) for line in lines if "=" in line)

    def derived_text(self):
        if self.target == "kubernetes":
            [config_map] = self.manifests("ConfigMap").values()
            return config_map["data"]["cluster.yaml"]
        return next(self.out.rglob("cluster.yaml")).read_text()

    def load(self, broker=None, variables=()):
        """The derived file, as a broker reads it that has these variables and no others."""
        path = self.source.with_name("derived.yaml")
        path.write_text(self.derived_text())
        special = {"URL": "https://example.com", "SECRET": "A" * 32}
        values = {name: special.get(name.rpartition("_")[2], name.lower()) for name in variables}
        with mock.patch.dict(os.environ, values, clear=True):
            return load_cluster(path, broker=broker)
