"""Pin the product as it is. Read the difference before you commit it."""

from tests.compatibility.surface import DESCRIBERS, as_text, path_of, verdict

if __name__ == "__main__":
    for part, describe in DESCRIBERS.items():
        path, actual = path_of(part), as_text(describe())
        if message := verdict(path.read_text(), actual):
            print(f"{path.name}: {message}")
        path.write_text(actual)
