# Recorded by: python tests/engine/recordings.py classifier-head
finding: !Finding
  test: &test001 !Test {program: !Path 'head_test'}
  runs:
  - !Observation
    test: *test001
    conditions: !Conditions {}
    status: 1
    failed: true
    trace: &trace019 !Trace
      launches:
      - !Launch
        number: 1
        kind: copy
        name: cudaMemcpy
        stack: !CallChain
        - &frame002 !Frame {function: 'float* device_array<float>(unsigned long, float const*)', file: head.cu,
          line: 49}
        - !Frame {function: 'mean_loss(Batch const&, std::vector<float, std::allocator<float> > const&, int)', file: head.cu,
          line: 55}
        - &frame003 !Frame {function: main, file: head_test.cu, line: 48}
        - &frame004 !Frame {function: _start}
        writes: [[35321811042304, 35321811054592]]
        thread: 1
      - !Launch
        number: 2
        kind: copy
        name: cudaMemcpy
        stack: !CallChain
        - *frame002
        - !Frame {function: 'mean_loss(Batch const&, std::vector<float, std::allocator<float> > const&, int)', file: head.cu,
          line: 56}
        - *frame003
        - *frame004
        writes: [[35321811120128, 35321811121408]]
        thread: 1
      - !Launch
        number: 3
        kind: copy
        name: cudaMemcpy
        stack: !CallChain
        - !Frame {function: 'mean_loss(Batch const&, std::vector<float, std::allocator<float> > const&, int)', file: head.cu,
          line: 49}
        - !Frame {function: 'mean_loss(Batch const&, std::vector<float, std::allocator<float> > const&, int)', file: head.cu,
          line: 57}
        - *frame003
        - *frame004
        writes: [[35321811189760, 35321811190144]]
        thread: 1
      - !Launch
        number: 4
        kind: launch
        name: logits_forward
        stack: &callchain022 !CallChain
        - !Frame {function: 'mean_loss(Batch const&, std::vector<float, std::allocator<float> > const&, int)', file: head.cu,
          line: 61}
        - *frame003
        - *frame004
        kernel: &kernel016 !Kernel
          definition: &definition028 !Definition {qualified_name: logits_forward, file: head.cu, line: 15, real_file: head.cu}
          instance: logits_forward
          symbol: _Z14logits_forwardPKfS0_Pfiii
        grid: [8, 1, 1]
        block: [128, 1, 1]
        reads: [[35321811042304, 35321811054592], [35321811120128, 35321811121408]]
        writes: [[35321811259392, 35321811263232]]
        thread: 1
      - &launch006 !Launch
        number: 5
        kind: launch
        name: softmax_forward
        stack: &callchain023 !CallChain
        - !Frame {function: 'mean_loss(Batch const&, std::vector<float, std::allocator<float> > const&, int)', file: head.cu,
          line: 62}
        - *frame003
        - *frame004
        kernel: &kernel005 !Kernel
          definition: &definition029 !Definition {qualified_name: softmax_forward, file: head.cu, line: 24, real_file: head.cu}
          instance: softmax_forward
          symbol: _Z15softmax_forwardPKfPfii
        grid: [2, 1, 1]
        block: [64, 1, 1]
        reads: [[35321811259392, 35321811263232]]
        writes: [[35321811329024, 35321811332864]]
        thread: 1
      - &launch011 !Launch
        number: 6
        kind: launch
        name: nll_forward
        stack: &callchain024 !CallChain
        - !Frame {function: 'mean_loss(Batch const&, std::vector<float, std::allocator<float> > const&, int)', file: head.cu,
          line: 63}
        - *frame003
        - *frame004
        kernel: &kernel010 !Kernel
          definition: &definition030 !Definition {qualified_name: nll_forward, file: head.cu, line: 33, real_file: head.cu}
          instance: nll_forward
          symbol: _Z11nll_forwardPKfPKiPfii
        grid: [2, 1, 1]
        block: [64, 1, 1]
        reads: [[35321811189760, 35321811190144], [35321811329024, 35321811332848]]
        writes: [[35321811398656, 35321811399040]]
        thread: 1
      - &launch014 !Launch
        number: 7
        kind: launch
        name: mean_forward
        stack: &callchain025 !CallChain
        - !Frame {function: 'mean_loss(Batch const&, std::vector<float, std::allocator<float> > const&, int)', file: head.cu,
          line: 64}
        - *frame003
        - *frame004
        kernel: &kernel013 !Kernel
          definition: &definition031 !Definition {qualified_name: mean_forward, file: head.cu, line: 38, real_file: head.cu}
          instance: mean_forward
          symbol: _Z12mean_forwardPKfPfi
        block: [32, 1, 1]
        reads: [[35321811398656, 35321811399040]]
        writes: [[35321811468288, 35321811468292]]
        thread: 1
      - !Launch
        number: 8
        kind: download
        name: cudaMemcpy
        stack: !CallChain
        - !Frame {function: 'mean_loss(Batch const&, std::vector<float, std::allocator<float> > const&, int)', file: head.cu,
          line: 68}
        - *frame003
        - *frame004
        reads: [[35321811468288, 35321811468292]]
        thread: 1
        carries_nan: true
      hazards:
      - !Hazard
        cause: !Cause 'nan'
        kind: !Kind 'infinity'
        kernel: *kernel005
        frame: &frame007 !Frame {function: softmax_forward, file: head.cu, line: 29, column: 5}
        accesses:
        - !Access
          action: sync
          launch: *launch006
          frames:
          - *frame007
          block: 0
          thread: 54
          place: *frame007
        launches: !Set [5]
        harmless: true
        facts: !Facts {operation: fma.rn.f32, operands: [1159.24243, 8.50705917e+37, 1.06899243e+30]}
      - !Hazard
        cause: !Cause 'nan'
        kind: !Kind 'infinity'
        kernel: *kernel005
        frame: &frame008 !Frame {function: softmax_forward, file: head.cu, line: 30, column: 5}
        accesses:
        - &access009 !Access
          action: sync
          launch: *launch006
          frames:
          - *frame008
          block: 0
          thread: 54
          place: *frame008
        launches: !Set [5]
        harmless: true
        facts: !Facts {operation: mul.f32, operands: [1159.24243, 8.50705917e+37]}
      - !Hazard
        cause: !Cause 'nan'
        kind: !Kind 'nan'
        kernel: *kernel005
        frame: *frame008
        accesses:
        - *access009
        launches: !Set [5]
        harmless: true
        facts: !Facts {operation: div.rn.f32, operands: [.inf, .inf]}
      - !Hazard
        cause: !Cause 'nan'
        kind: !Kind 'stored-nan'
        kernel: *kernel005
        frame: *frame008
        accesses:
        - *access009
        launches: !Set [5]
        harmless: true
      - !Hazard
        cause: !Cause 'nan'
        kind: !Kind 'stored-nan'
        kernel: *kernel010
        frame: &frame012 !Frame {function: nll_forward, file: head.cu, line: 35, column: 5}
        accesses:
        - !Access
          action: sync
          launch: *launch011
          frames:
          - *frame012
          block: 0
          thread: 54
          place: *frame012
        launches: !Set [6]
        harmless: true
      - !Hazard
        cause: !Cause 'nan'
        kind: !Kind 'stored-nan'
        kernel: *kernel013
        frame: &frame015 !Frame {function: mean_forward, file: head.cu, line: 42, column: 5}
        accesses:
        - !Access
          action: sync
          launch: *launch014
          frames:
          - *frame015
          block: 0
          thread: 0
          place: *frame015
        launches: !Set [7]
        harmless: true
      has_kernels: true
      numerics:
        *kernel016: &numerics017 !Numerics {precision: !Precision 'single'}
        *kernel005: *numerics017
        *kernel010: *numerics017
        *kernel013: *numerics017
  capture: !Capture
    plan: &plan020 !Plan
      test: *test001
    conditions: !Conditions {blocking: true}
    failure: &failure021 !Failure
      kind: check
      message: 'mean loss: got nan, want 0.161882'
      frame: &frame018 !Frame {function: main, file: head_test.cu, line: 50}
      expression: check_close("mean loss", loss, want, 1e-3)
      values: {got: .nan, want: 0.1618824871539699, tol: 0.001, loss: .nan}
      unreadable: {EXIT_FAILURE: No symbol "EXIT_FAILURE" in current context.}
      sizes: {classes: 10, dim: 32, rows: 96}
      stack:
      - &frame026 !Frame {function: check_close, file: head_test.cu, line: 10}
      - *frame018
      thread: 1
      shows_all_operands: true
    trace: *trace019
answers:
- !Capture
  plan: *plan020
  conditions: !Conditions {checking: false, blocking: true}
  failure: *failure021
  trace: &trace027 !Trace
    launches:
    - !Launch
      number: 4
      kind: launch
      name: logits_forward
      stack: *callchain022
      kernel: *kernel016
      grid: [8, 1, 1]
      block: [128, 1, 1]
      thread: 1
    - !Launch
      number: 5
      kind: launch
      name: softmax_forward
      stack: *callchain023
      kernel: *kernel005
      grid: [2, 1, 1]
      block: [64, 1, 1]
      thread: 1
    - !Launch
      number: 6
      kind: launch
      name: nll_forward
      stack: *callchain024
      kernel: *kernel010
      grid: [2, 1, 1]
      block: [64, 1, 1]
      thread: 1
    - !Launch
      number: 7
      kind: launch
      name: mean_forward
      stack: *callchain025
      kernel: *kernel013
      block: [32, 1, 1]
      thread: 1
- !Capture
  plan: *plan020
  conditions: !Conditions {checking: false, blocking: true, disturbed_copy: 8}
  failure: !Failure
    kind: check
    message: 'mean loss: got 4.60169, want 0.161882'
    frame: *frame018
    expression: check_close("mean loss", loss, want, 1e-3)
    values: {got: 4.601691722869873, want: 0.1618824871539699, tol: 0.001, loss: 4.60169172}
    unreadable: {EXIT_FAILURE: No symbol "EXIT_FAILURE" in current context.}
    sizes: {classes: 10, dim: 32, rows: 96}
    stack:
    - *frame026
    - *frame018
    thread: 1
    shows_all_operands: true
  trace: *trace027
- !Capture
  plan: *plan020
  conditions: !Conditions
    checking: false
    blocking: true
    kernel_arithmetic:
      *definition028: !Arithmetic 'flush'
      *definition029: !Arithmetic 'flush'
      *definition030: !Arithmetic 'flush'
      *definition031: !Arithmetic 'flush'
  failure: *failure021
  trace: *trace027
