"""Fetches or exports the models into a folder, and writes their cases."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import published


def main(recipes: Sequence[Callable[[Path], None]]) -> None:
    by_name = {recipe.__name__: recipe for recipe in recipes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("recipes", nargs="*", help=f"any of {', '.join(by_name)}; all by default")
    args = parser.parse_args()
    if unknown := set(args.recipes) - set(by_name):
        parser.error(f"no recipe is called {', '.join(sorted(unknown))}")
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.recipes or by_name:
        print(name, flush=True)
        by_name[name](args.folder)


if __name__ == "__main__":
    recipes = published.RECIPES
    # The published files need no PyTorch, so a run of those alone does not import it.
    if not set(sys.argv[2:] or [""]) <= {recipe.__name__ for recipe in recipes}:
        import text
        import vision

        recipes = [*recipes, *text.RECIPES, *vision.RECIPES]
    main(recipes)
