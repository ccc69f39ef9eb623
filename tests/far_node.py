"""A simulated client that paces and compresses, as a real one does beyond loopback."""

from contrada.simulations.client_node import ClientNode


class FarNode(ClientNode):
    def on_frames(self, wire, arrived):
        was_welcome = self.session.welcome
        super().on_frames(wire, arrived)
        if self.session.welcome and not was_welcome:
            self.session.pace(self.now.steady - self._connected_at, compress=True)
