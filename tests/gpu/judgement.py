"""Whether a report from a real card is right for one of tests/cases."""

# These fail in every run on any card. The others depend on timing, or on what memory happens to hold.
_CERTAIN = ("launch", "hang", "nan", "roundoff", "logic", "host", "unchecked")
# A card shows these without the CPU device's help.
_PLAIN = ("launch", "hang", "unchecked")


def complaint(case, report, is_screened):
    """What is wrong with the report, or None. Without the screen a card may miss a fault, or its cause."""
    want, verdict = case["expect"], report["verdict"]
    if not report["card"]:
        return "it did not run on a card"
    if verdict not in (allowed := _verdicts(want, is_screened)):
        return f"the verdict is {verdict}, not {' or '.join(sorted(allowed))}"
    if verdict in ("passed", "undiagnosed"):
        return None
    if report["cause"] != want["cause"]:
        return f"the cause is {report['cause']}, not {want['cause']}"
    kernel = next(iter(report["kernels"]), {"name": None})
    # Blocking launches show that a wait is missing, but not whose.
    if not is_screened and (verdict, want["cause"], kernel["name"]) == ("diagnosed", "stream", None):
        return None
    if kernel["name"] != want["kernel"]:
        return f"the kernel is {kernel['name']}, not {want['kernel']}"
    if "kernel_line" in case and kernel["line"] != case["kernel_line"]:
        return f"the kernel is the one at line {kernel['line']}, not {case['kernel_line']}"
    return None


def _verdicts(want, is_screened):
    if want["verdict"] == "passed":
        return {"passed"}
    allowed = {"diagnosed"}
    if want["verdict"] in ("fixed", "latent"):
        allowed.add("fixed")
    if want["cause"] not in _CERTAIN:
        allowed |= {"latent"} if is_screened else {"latent", "passed"}
    if not is_screened and want["cause"] not in _PLAIN:
        allowed.add("undiagnosed")
    return allowed
