"""The storm of features and views, with steady traffic for subscribers that all conflate.

python -m tests.chaos.conflation --seed 17
python -m tests.chaos.conflation --seeds 2000
"""

from tests.chaos.running import main
from tests.chaos.storm import STORM_SECONDS
from tests.chaos.views import ViewTrial


class ConflationTrial(ViewTrial):
    command = "tests.chaos.conflation"

    def __init__(self, seed, tuning):
        super().__init__(seed, tuning)
        self.conflating = 1.0

    def begin(self):
        super().begin()
        start = self.rng.uniform(2.1, STORM_SECONDS)
        for _ in range(50):
            self.clock.at(start + self.rng.uniform(0, 4), self.publish)

    def open_view(self):
        """A view needs every change, so few links would be spared any."""
        if self.rng.random() < 0.2:
            super().open_view()


if __name__ == "__main__":
    main(ConflationTrial)
