"""The keys of the scenario file, with their defaults."""

from contrada.simulations import scenario_schema as schema
from contrada.simulations.scenario import WORKLOADS
from contrada.topology.generators import GENERATORS
from contrada.topology.graph import TREES
from tests.compatibility.surface.cluster_file import describe_section

SECTIONS = {
    "the top": schema.ScenarioSection,
    "faults[]": schema.FaultSection,
    "topology from a file": schema.GraphFileSection,
    **{f"topology of kind {kind}": schema.section_for(each) for kind, each in GENERATORS.items()},
    **{f"workload of kind {kind}": schema.section_for(each) for kind, each in WORKLOADS.items()},
}


def describe():
    tree = {}
    for title, model in SECTIONS.items():
        tree |= describe_section(title, model, dict(schema.OptionsSection()))
    return tree | {"values of tree": {name: {} for name in TREES}}
