"""The demo's scripted agent. Like a real agent, it reads only its prompt and its working directory."""

import os
import sys
from pathlib import Path


def _write_module_with_test(module: str, source: str, call: str, expected: object) -> None:
    Path(f"shop/{module}.py").write_text(source)
    Path(f"tests/test_{module}.py").write_text(
        f"import unittest\n\nfrom shop.{module} import {call.partition('(')[0]}\n\n\n"
        f"class {module.title()}(unittest.TestCase):\n"
        f"    def test_{module}(self):\n        self.assertEqual({call}, {expected!r})\n"
    )


def _perform_task(task_id: str, prompt: str) -> None:
    if task_id == "rename":
        for file in Path("shop").glob("*.py"):
            file.write_text(file.read_text().replace("fmt", "format_cents"))
    elif task_id == "receipt":
        function_name = "format_cents" if "format_cents" in Path("shop/money.py").read_text() else "fmt"
        source = (
            f"from shop.money import {function_name}\n\n\n"
            f'def receipt(prices):\n    return "\\n".join(map({function_name}, prices))\n'
        )
        _write_module_with_test("receipt", source, "receipt([250, 5])", "$2.50\n$0.05")
    elif task_id == "discount":
        has_failure_output = "AssertionError" in prompt
        formula = (
            "(cents * (100 - percent) + 50) // 100"
            if has_failure_output
            else "round(cents * (100 - percent) / 100)"
        )
        _write_module_with_test(
            "discount", f"def discounted(cents, percent):\n    return {formula}\n", "discounted(25, 50)", 13
        )
    elif task_id == "checkout":
        source = (
            "from shop.discount import discounted\nfrom shop.receipt import receipt\n\n\n"
            "def checkout(prices, percent):\n"
            "    return receipt(discounted(price, percent) for price in prices)\n"
        )
        _write_module_with_test("checkout", source, "checkout([200], 10)", "$1.80")


if __name__ == "__main__":
    print("Scripted demo agent: no model is involved.")
    _perform_task(os.environ["LOOMWORK_TASK_ID"], sys.stdin.read())
