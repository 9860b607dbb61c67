# Recorded by: python tests/engine/recordings.py rainfall-total
finding: !Finding
  test: &test001 !Test {program: !Path 'rainfall-test'}
  runs:
  - !Observation
    test: *test001
    conditions: !Conditions {}
    status: -6
    failed: true
    trace: &trace009 !Trace
      launches:
      - !Launch
        number: 1
        kind: copy
        name: cudaMemcpy
        stack: !CallChain
        - !Frame {function: 'basin_total(std::vector<float, std::allocator<float> > const&, std::vector<int, std::allocator<int>
            > const&, int)', file: rainfall.cu, line: 43}
        - &frame002 !Frame {function: main, file: rainfall-test.cc, line: 29}
        - &frame003 !Frame {function: _start}
        writes: [[35321811042304, 35321811202304]]
        thread: 1
      - !Launch
        number: 2
        kind: copy
        name: cudaMemcpy
        stack: !CallChain
        - !Frame {function: 'basin_total(std::vector<float, std::allocator<float> > const&, std::vector<int, std::allocator<int>
            > const&, int)', file: rainfall.cu, line: 44}
        - *frame002
        - *frame003
        writes: [[35321811271680, 35321811431680]]
        thread: 1
      - !Launch
        number: 3
        kind: launch
        name: drop_missing
        stack: &callchain012 !CallChain
        - !Frame {function: 'basin_total(std::vector<float, std::allocator<float> > const&, std::vector<int, std::allocator<int>
            > const&, int)', file: rainfall.cu, line: 46}
        - *frame002
        - *frame003
        kernel: &kernel005 !Kernel
          definition: &definition017 !Definition {qualified_name: drop_missing, file: rainfall.cu, line: 7, real_file: rainfall.cu}
          instance: drop_missing
          symbol: _Z12drop_missingPfi
        grid: [157, 1, 1]
        block: [256, 1, 1]
        reads: [[35321811042304, 35321811202304]]
        writes: [[35321811042304, 35321811202164]]
        thread: 1
      - !Launch
        number: 4
        kind: launch
        name: select_basin
        stack: &callchain013 !CallChain
        - !Frame {function: 'basin_total(std::vector<float, std::allocator<float> > const&, std::vector<int, std::allocator<int>
            > const&, int)', file: rainfall.cu, line: 47}
        - *frame002
        - *frame003
        kernel: &kernel006 !Kernel
          definition: &definition018 !Definition {qualified_name: select_basin, file: rainfall.cu, line: 12, real_file: rainfall.cu}
          instance: select_basin
          symbol: _Z12select_basinPfPKiii
        grid: [157, 1, 1]
        block: [256, 1, 1]
        reads: [[35321811271680, 35321811431680]]
        writes: [[35321811042304, 35321811182304]]
        thread: 1
      - !Launch
        number: 5
        kind: launch
        name: sum_cells
        stack: &callchain014 !CallChain
        - !Frame {function: 'basin_total(std::vector<float, std::allocator<float> > const&, std::vector<int, std::allocator<int>
            > const&, int)', file: rainfall.cu, line: 48}
        - *frame002
        - *frame003
        kernel: &kernel004 !Kernel
          definition: &definition019 !Definition {qualified_name: sum_cells, file: rainfall.cu, line: 17, real_file: rainfall.cu}
          instance: sum_cells
          symbol: _Z9sum_cellsPKfPfi
        grid: [16, 1, 1]
        block: [256, 1, 1]
        reads: [[35321811042304, 35321811202304]]
        writes: [[35321811501056, 35321811501120]]
        thread: 1
      - !Launch
        number: 6
        kind: launch
        name: sum_cells
        stack: &callchain015 !CallChain
        - !Frame {function: 'basin_total(std::vector<float, std::allocator<float> > const&, std::vector<int, std::allocator<int>
            > const&, int)', file: rainfall.cu, line: 49}
        - *frame002
        - *frame003
        kernel: *kernel004
        block: [256, 1, 1]
        reads: [[35321811501056, 35321811501120]]
        writes: [[35321811570688, 35321811570692]]
        thread: 1
      - !Launch
        number: 7
        kind: download
        name: cudaMemcpy
        stack: !CallChain
        - !Frame {function: 'basin_total(std::vector<float, std::allocator<float> > const&, std::vector<int, std::allocator<int>
            > const&, int)', file: rainfall.cu, line: 53}
        - *frame002
        - *frame003
        reads: [[35321811570688, 35321811570692]]
        thread: 1
      has_kernels: true
      numerics:
        *kernel005: &numerics007 !Numerics {}
        *kernel006: *numerics007
        *kernel004: !Numerics {precision: !Precision 'single'}
  capture: !Capture
    plan: &plan010 !Plan
      test: *test001
    conditions: !Conditions {blocking: true}
    failure: &failure011 !Failure
      kind: check
      message: 'rainfall-test.cc:30: total = 793164.125000, expected = 793164.159507, tolerance 0.0001'
      frame: &frame008 !Frame {function: main, file: rainfall-test.cc, line: 30}
      expression: ASSERT_NEAR(total, expected, 1e-4)
      values: {total: 793164.125, expected: 793164.1595067978}
      sizes: {cells: 40000, basin: 1, state: 265601027}
      stack:
      - *frame008
      thread: 1
      signal: SIGABRT
      shows_all_operands: true
    trace: *trace009
answers:
- !Capture
  plan: *plan010
  conditions: !Conditions {checking: false, blocking: true}
  failure: *failure011
  trace: &trace016 !Trace
    launches:
    - !Launch
      number: 3
      kind: launch
      name: drop_missing
      stack: *callchain012
      kernel: *kernel005
      grid: [157, 1, 1]
      block: [256, 1, 1]
      thread: 1
    - !Launch
      number: 4
      kind: launch
      name: select_basin
      stack: *callchain013
      kernel: *kernel006
      grid: [157, 1, 1]
      block: [256, 1, 1]
      thread: 1
    - !Launch
      number: 5
      kind: launch
      name: sum_cells
      stack: *callchain014
      kernel: *kernel004
      grid: [16, 1, 1]
      block: [256, 1, 1]
      thread: 1
    - !Launch
      number: 6
      kind: launch
      name: sum_cells
      stack: *callchain015
      kernel: *kernel004
      block: [256, 1, 1]
      thread: 1
- !Capture
  plan: *plan010
  conditions: !Conditions {checking: false, blocking: true, disturbed_copy: 7}
  failure: !Failure
    kind: check
    message: 'rainfall-test.cc:30: total = 4.601692, expected = 793164.159507, tolerance 0.0001'
    frame: *frame008
    expression: ASSERT_NEAR(total, expected, 1e-4)
    values: {total: 4.60169172, expected: 793164.1595067978}
    sizes: {cells: 40000, basin: 1, state: 265601027}
    stack:
    - *frame008
    thread: 1
    signal: SIGABRT
    shows_all_operands: true
  trace: *trace016
- !Capture
  plan: *plan010
  conditions: !Conditions
    checking: false
    blocking: true
    kernel_arithmetic:
      *definition017: !Arithmetic 'up'
      *definition018: !Arithmetic 'up'
      *definition019: !Arithmetic 'up'
  failure: &failure020 !Failure
    kind: check
    message: 'rainfall-test.cc:30: total = 793164.437500, expected = 793164.159507, tolerance 0.0001'
    frame: *frame008
    expression: ASSERT_NEAR(total, expected, 1e-4)
    values: {total: 793164.438, expected: 793164.1595067978}
    sizes: {cells: 40000, basin: 1, state: 265601027}
    stack:
    - *frame008
    thread: 1
    signal: SIGABRT
    shows_all_operands: true
  trace: *trace016
- !Capture
  plan: *plan010
  conditions: !Conditions
    checking: false
    blocking: true
    kernel_arithmetic:
      *definition017: !Arithmetic 'down'
      *definition018: !Arithmetic 'down'
      *definition019: !Arithmetic 'down'
  failure: &failure021 !Failure
    kind: check
    message: 'rainfall-test.cc:30: total = 793163.937500, expected = 793164.159507, tolerance 0.0001'
    frame: *frame008
    expression: ASSERT_NEAR(total, expected, 1e-4)
    values: {total: 793163.938, expected: 793164.1595067978}
    sizes: {cells: 40000, basin: 1, state: 265601027}
    stack:
    - *frame008
    thread: 1
    signal: SIGABRT
    shows_all_operands: true
  trace: *trace016
- !Capture
  plan: *plan010
  conditions: !Conditions
    checking: false
    blocking: true
    kernel_arithmetic:
      *definition017: !Arithmetic 'up'
  failure: *failure011
  trace: *trace016
- !Capture
  plan: *plan010
  conditions: !Conditions
    checking: false
    blocking: true
    kernel_arithmetic:
      *definition017: !Arithmetic 'down'
  failure: *failure011
  trace: *trace016
- !Capture
  plan: *plan010
  conditions: !Conditions
    checking: false
    blocking: true
    kernel_arithmetic:
      *definition018: !Arithmetic 'up'
  failure: *failure011
  trace: *trace016
- !Capture
  plan: *plan010
  conditions: !Conditions
    checking: false
    blocking: true
    kernel_arithmetic:
      *definition018: !Arithmetic 'down'
  failure: *failure011
  trace: *trace016
- !Capture
  plan: *plan010
  conditions: !Conditions
    checking: false
    blocking: true
    kernel_arithmetic:
      *definition019: !Arithmetic 'up'
  failure: *failure020
  trace: *trace016
- !Capture
  plan: *plan010
  conditions: !Conditions
    checking: false
    blocking: true
    kernel_arithmetic:
      *definition019: !Arithmetic 'down'
  failure: *failure021
  trace: *trace016
