# Recorded by: python tests/engine/recordings.py image-thumbnail
finding: !Finding
  test: &test001 !Test {program: !Path 'thumbnail_test'}
  runs:
  - !Observation
    test: *test001
    conditions: !Conditions {}
    status: -6
    failed: true
    trace: &trace012 !Trace
      launches:
      - !Launch
        number: 1
        kind: copy
        name: cudaMemcpy
        stack: !CallChain
        - !Frame {function: 'make_thumbnail(Image const&, int)', file: thumbnail.cu, line: 48}
        - &frame002 !Frame {function: main, file: thumbnail_test.cu, line: 20}
        - &frame003 !Frame {function: _start}
        writes: [[35321811042304, 35321811066880]]
        thread: 1
      - !Launch
        number: 2
        kind: fill
        name: cudaMemset
        stack: !CallChain
        - !Frame {function: 'make_thumbnail(Image const&, int)', file: thumbnail.cu, line: 49}
        - *frame002
        - *frame003
        writes: [[35321811206144, 35321811206148]]
        thread: 1
      - !Launch
        number: 3
        kind: launch
        name: apply_gain
        stack: &callchain015 !CallChain
        - !Frame {function: 'make_thumbnail(Image const&, int)', file: thumbnail.cu, line: 52}
        - *frame002
        - *frame003
        kernel: &kernel008 !Kernel
          definition: &definition019 !Definition {qualified_name: apply_gain, file: thumbnail.cu, line: 5, real_file: thumbnail.cu}
          instance: apply_gain
          symbol: _Z10apply_gainPiii
        grid: [48, 1, 1]
        block: [128, 1, 1]
        reads: [[35321811042304, 35321811066880]]
        writes: [[35321811042304, 35321811066880]]
        thread: 1
      - !Launch
        number: 4
        kind: launch
        name: halve_image
        stack: &callchain016 !CallChain
        - !Frame {function: 'make_thumbnail(Image const&, int)', file: thumbnail.cu, line: 53}
        - *frame002
        - *frame003
        kernel: &kernel009 !Kernel
          definition: &definition020 !Definition {qualified_name: halve_image, file: thumbnail.cu, line: 10, real_file: thumbnail.cu}
          instance: halve_image
          symbol: _Z11halve_imagePKiPiii
        grid: [3, 4, 1]
        block: [16, 8, 1]
        reads: [[35321811042304, 35321811066752]]
        writes: [[35321811132416, 35321811138560]]
        thread: 1
      - &launch005 !Launch
        number: 5
        kind: launch
        name: detect_saturation
        stack: &callchain017 !CallChain
        - !Frame {function: 'make_thumbnail(Image const&, int)', file: thumbnail.cu, line: 54}
        - *frame002
        - *frame003
        kernel: &kernel004 !Kernel
          definition: !Definition {qualified_name: detect_saturation, file: thumbnail.cu, line: 20, real_file: thumbnail.cu}
          instance: detect_saturation
          symbol: _Z17detect_saturationPKiPii
        grid: [48, 1, 1]
        block: [128, 1, 1]
        reads: [[35321811042304, 35321811066880]]
        writes: [[35321811206144, 35321811206148]]
        thread: 1
      - !Launch
        number: 6
        kind: download
        name: cudaMemcpy
        stack: !CallChain
        - !Frame {function: 'make_thumbnail(Image const&, int)', file: thumbnail.cu, line: 58}
        - *frame002
        - *frame003
        reads: [[35321811206144, 35321811206148]]
        thread: 1
      - !Launch
        number: 7
        kind: download
        name: cudaMemcpy
        stack: !CallChain
        - !Frame {function: 'make_thumbnail(Image const&, int)', file: thumbnail.cu, line: 59}
        - *frame002
        - *frame003
        reads: [[35321811132416, 35321811138560]]
        thread: 1
      hazards:
      - !Hazard
        cause: !Cause 'race'
        kind: !Kind 'same-value'
        kernel: *kernel004
        frame: &frame006 !Frame {function: detect_saturation, file: thumbnail.cu, line: 26, column: 5}
        accesses:
        - !Access
          action: write
          launch: *launch005
          frames:
          - *frame006
          block: 0
          thread: 20
          place: *frame006
        - !Access
          action: write
          launch: *launch005
          frames:
          - *frame006
          block: 0
          thread: 24
          place: *frame006
        launches: !Set [5]
        space: shared
        harmless: true
        address: 128
        facts: !Facts
          region: !Region {offset: 0, size: 4, name: any}
      - !Hazard
        cause: !Cause 'race'
        kind: !Kind 'same-value'
        kernel: *kernel004
        frame: &frame007 !Frame {function: detect_saturation, file: thumbnail.cu, line: 29, column: 5}
        accesses:
        - !Access
          action: write
          launch: *launch005
          frames:
          - *frame007
          block: 0
          thread: 0
          place: *frame007
        - !Access
          action: write
          launch: *launch005
          frames:
          - *frame007
          block: 1
          thread: 0
          place: *frame007
        launches: !Set [5]
        space: global
        harmless: true
        address: 35321811206144
        facts: !Facts
          region: !Region
            offset: 0
            size: 4
            allocated_at: !Frame {function: 'make_thumbnail(Image const&, int)', file: thumbnail.cu, line: 47}
      has_kernels: true
      numerics:
        *kernel008: &numerics010 !Numerics {}
        *kernel009: *numerics010
        *kernel004: *numerics010
  capture: !Capture
    plan: &plan013 !Plan
      test: *test001
    conditions: !Conditions {blocking: true}
    failure: &failure014 !Failure
      kind: check
      message: 'thumbnail_test: thumbnail_test.cu:29: int main(): Assertion `thumb.image.at(x, y) == want'' failed.'
      frame: &frame011 !Frame {function: main, file: thumbnail_test.cu, line: 29}
      expression: assert(thumb.image.at(x, y) == want)
      values: {'thumb.image.at(x, y)': 81, want: 102}
      sizes: {sum: 406, want: 102, x: 0, y: 0, gain: 2}
      stack:
      - *frame011
      thread: 1
      signal: SIGABRT
      shows_all_operands: true
    trace: *trace012
answers:
- !Capture
  plan: *plan013
  conditions: !Conditions {checking: false, blocking: true}
  failure: *failure014
  trace: &trace018 !Trace
    launches:
    - !Launch
      number: 3
      kind: launch
      name: apply_gain
      stack: *callchain015
      kernel: *kernel008
      grid: [48, 1, 1]
      block: [128, 1, 1]
      thread: 1
    - !Launch
      number: 4
      kind: launch
      name: halve_image
      stack: *callchain016
      kernel: *kernel009
      grid: [3, 4, 1]
      block: [16, 8, 1]
      thread: 1
    - !Launch
      number: 5
      kind: launch
      name: detect_saturation
      stack: *callchain017
      kernel: *kernel004
      grid: [48, 1, 1]
      block: [128, 1, 1]
      thread: 1
- !Capture
  plan: *plan013
  conditions: !Conditions {checking: false, blocking: true, disturbed_copy: 6}
  failure: *failure014
  trace: *trace018
- !Capture
  plan: *plan013
  conditions: !Conditions {checking: false, blocking: true, disturbed_copy: 7}
  failure: !Failure
    kind: check
    message: 'thumbnail_test: thumbnail_test.cu:29: int main(): Assertion `thumb.image.at(x, y) == want'' failed.'
    frame: *frame011
    expression: assert(thumb.image.at(x, y) == want)
    values: {'thumb.image.at(x, y)': 1083392271, want: 102}
    sizes: {sum: 406, want: 102, x: 0, y: 0, gain: 2}
    stack:
    - *frame011
    thread: 1
    signal: SIGABRT
    shows_all_operands: true
  trace: *trace018
- !Capture
  plan: *plan013
  conditions: !Conditions
    checking: false
    blocking: true
    kernel_arithmetic:
      *definition019: !Arithmetic 'up'
      *definition020: !Arithmetic 'up'
  failure: *failure014
  trace: *trace018
- !Capture
  plan: *plan013
  conditions: !Conditions
    checking: false
    blocking: true
    kernel_arithmetic:
      *definition019: !Arithmetic 'down'
      *definition020: !Arithmetic 'down'
  failure: *failure014
  trace: *trace018
