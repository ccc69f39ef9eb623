"""The workloads that a scenario file can name."""

from contrada.simulations.script import Workload
from contrada.simulations.sensors import Sensors
from contrada.simulations.stocks import Stocks
from contrada.simulations.trace import Trace

WORKLOADS: dict[str, type[Workload]] = {"stocks": Stocks, "sensors": Sensors, "trace": Trace}
