# In a rehearsal, make's shell is started on this file, with the line that make meant it to run.
if [ -p /dev/fd/1 ]; then
  # make reads the output, so this is a $(shell ...), whose value the makefile needs.
  kbisect_line=$1
  shift
  eval "$kbisect_line"
else
  # A line of a recipe is noted, and never run.
  { printf '%s\0%s\0' "$PWD" "$1" && command -p cat "/proc/$$/environ" && printf '\0'; } >>"$KBISECT_HELD_BACK"
fi
