"""The router and the client session, driven in virtual time. Only these names are public."""

from contrada.simulations.faults import Crash, Cut, Destroy, Freeze, Roam
from contrada.simulations.results import BrokerLoad, LinkLoad, Run
from contrada.simulations.run import simulate
from contrada.simulations.script import Publication, Publisher, Script, Subscriber, Workload
from contrada.simulations.sensors import Sensors
from contrada.simulations.stocks import Stocks
from contrada.simulations.trace import Trace
from contrada.topology.graph_files import read_graph
from contrada.topology.strategy import Strategy, Summary

__all__ = [
    "BrokerLoad",
    "Crash",
    "Cut",
    "Destroy",
    "Freeze",
    "LinkLoad",
    "Publication",
    "Publisher",
    "Roam",
    "Run",
    "Script",
    "Sensors",
    "Stocks",
    "Strategy",
    "Subscriber",
    "Summary",
    "Trace",
    "Workload",
    "read_graph",
    "simulate",
]
