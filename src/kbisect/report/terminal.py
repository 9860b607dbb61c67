import sys
def print_hazards(hazards, notes):
    for h in hazards:
        if notes or not h.harmless: print(h.cause, h.kernel_name, h.summary, file=sys.stderr)
