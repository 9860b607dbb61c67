# Recorded by: python tests/engine/recordings.py frame-energy
finding: !Finding
  test: &test001 !Test {program: !Path 'features_test'}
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
        - !Frame {function: 'frame_levels(std::vector<short, std::allocator<short> > const&)', file: features.cu,
          line: 60}
        - &frame002 !Frame {function: DOCTEST_ANON_FUNC_15(), file: features_test.cpp, line: 37}
        - &frame003 !Frame {function: 'doctest::Context::run()', file: system/doctest.h, line: 6930}
        - &frame004 !Frame {function: main, file: system/doctest.h, line: 7008}
        - &frame005 !Frame {function: _start}
        writes: [[35321811042304, 35321811044944]]
        thread: 1
      - !Launch
        number: 2
        kind: launch
        name: pcm_to_float
        stack: &callchain022 !CallChain
        - !Frame {function: 'frame_levels(std::vector<short, std::allocator<short> > const&)', file: features.cu,
          line: 62}
        - *frame002
        - *frame003
        - *frame004
        - *frame005
        kernel: &kernel015 !Kernel
          definition: !Definition {qualified_name: pcm_to_float, file: features.cu, line: 5, real_file: features.cu}
          instance: pcm_to_float
          symbol: _Z12pcm_to_floatPKsPfi
        grid: [11, 1, 1]
        block: [128, 1, 1]
        reads: [[35321811042304, 35321811044944]]
        writes: [[35321811111936, 35321811117216]]
        thread: 1
      - &launch007 !Launch
        number: 3
        kind: launch
        name: smooth_signal
        stack: &callchain023 !CallChain
        - !Frame {function: 'frame_levels(std::vector<short, std::allocator<short> > const&)', file: features.cu,
          line: 63}
        - *frame002
        - *frame003
        - *frame004
        - *frame005
        kernel: &kernel006 !Kernel
          definition: &definition026 !Definition {qualified_name: smooth_signal, file: features.cu, line: 10, real_file: features.cu}
          instance: smooth_signal
          symbol: _Z13smooth_signalPKfPfi
        grid: [11, 1, 1]
        block: [128, 1, 1]
        reads: [[35321811111936, 35321811117216]]
        writes: [[35321811185664, 35321811190944]]
        thread: 1
      - &launch012 !Launch
        number: 4
        kind: launch
        name: frame_power
        stack: &callchain024 !CallChain
        - !Frame {function: 'frame_levels(std::vector<short, std::allocator<short> > const&)', file: features.cu,
          line: 64}
        - *frame002
        - *frame003
        - *frame004
        - *frame005
        kernel: &kernel011 !Kernel
          definition: &definition027 !Definition {qualified_name: frame_power, file: features.cu, line: 24, real_file: features.cu}
          instance: frame_power
          symbol: _Z11frame_powerPKfPf
        grid: [10, 1, 1]
        block: [128, 1, 1]
        reads: [[35321811185664, 35321811190784]]
        writes: [[35321811259392, 35321811259432]]
        thread: 1
      - !Launch
        number: 5
        kind: launch
        name: power_to_level
        stack: &callchain025 !CallChain
        - !Frame {function: 'frame_levels(std::vector<short, std::allocator<short> > const&)', file: features.cu,
          line: 65}
        - *frame002
        - *frame003
        - *frame004
        - *frame005
        kernel: &kernel017 !Kernel
          definition: !Definition {qualified_name: power_to_level, file: features.cu, line: 37, real_file: features.cu}
          instance: power_to_level
          symbol: _Z14power_to_levelPfi
        block: [64, 1, 1]
        reads: [[35321811259392, 35321811259432]]
        writes: [[35321811259392, 35321811259432]]
        thread: 1
      - !Launch
        number: 6
        kind: download
        name: cudaMemcpy
        stack: !CallChain
        - !Frame {function: 'frame_levels(std::vector<short, std::allocator<short> > const&)', file: features.cu,
          line: 68}
        - *frame002
        - *frame003
        - *frame004
        - *frame005
        reads: [[35321811259392, 35321811259432]]
        thread: 1
      hazards:
      - !Hazard
        cause: !Cause 'race'
        kind: !Kind 'race'
        kernel: *kernel006
        frame: &frame009 !Frame {function: smooth_signal, file: features.cu, line: 15, column: 3}
        accesses:
        - !Access
          action: read
          launch: *launch007
          frames:
          - &frame008 !Frame {function: smooth_signal, file: features.cu, line: 20, column: 3}
          block: 0
          thread: 0
          place: *frame008
        - !Access
          action: write
          launch: *launch007
          frames:
          - *frame009
          block: 0
          thread: 1
          place: *frame009
        launches: !Set [3]
        space: shared
        reach: warp
        swap: swap:3:84:0.0.4:0.1.1
        address: 132
        facts: !Facts
          region: !Region {offset: 4, size: 528, name: window}
      - !Hazard
        cause: !Cause 'race'
        kind: !Kind 'race'
        kernel: *kernel006
        frame: *frame009
        accesses:
        - !Access
          action: read
          launch: *launch007
          frames:
          - *frame008
          block: 0
          thread: 28
          place: *frame008
        - !Access
          action: write
          launch: *launch007
          frames:
          - *frame009
          block: 0
          thread: 32
          place: *frame009
        launches: !Set [3]
        space: shared
        reach: block
        swap: swap:3:100:0.28.10:0.32.1
        address: 256
        facts: !Facts
          region: !Region {offset: 128, size: 528, name: window}
      - !Hazard
        cause: !Cause 'race'
        kind: !Kind 'race'
        kernel: *kernel006
        frame: *frame008
        accesses:
        - !Access
          action: write
          launch: *launch007
          frames:
          - &frame010 !Frame {function: smooth_signal, file: features.cu, line: 17, column: 5}
          block: 0
          thread: 0
          place: *frame010
        - !Access
          action: read
          launch: *launch007
          frames:
          - *frame008
          block: 0
          thread: 124
          place: *frame008
        launches: !Set [3]
        space: shared
        reach: block
        swap: swap:3:280:0.0.3:0.124.10
        address: 640
        facts: !Facts
          region: !Region {offset: 512, size: 528, name: window}
      - !Hazard
        cause: !Cause 'race'
        kind: !Kind 'race'
        kernel: *kernel011
        frame: &frame014 !Frame {function: frame_power, file: features.cu, line: 28, column: 3}
        accesses:
        - !Access
          action: read
          launch: *launch012
          frames:
          - &frame013 !Frame {function: frame_power, file: features.cu, line: 31, column: 5}
          block: 0
          thread: 0
          place: *frame013
        - !Access
          action: write
          launch: *launch012
          frames:
          - *frame014
          block: 0
          thread: 64
          place: *frame014
        launches: !Set [4]
        space: shared
        reach: block
        swap: swap:4:180:0.0.3:0.64.2
        address: 384
        facts: !Facts
          region: !Region {offset: 256, size: 512, name: squares}
      has_kernels: true
      numerics:
        *kernel015: &numerics016 !Numerics {precision: !Precision 'single'}
        *kernel006: *numerics016
        *kernel011: *numerics016
        *kernel017: *numerics016
  capture: !Capture
    plan: &plan020 !Plan
      test: *test001
    conditions: !Conditions {blocking: true}
    failure: &failure021 !Failure
      kind: check
      message: "CHECK( levels[f] == doctest::Approx(host_level(pcm, f)).epsilon(1e-5) ) is NOT correct!\n  values:\
        \ CHECK( 66.569 == Approx( 0.314535 ) )\n  logged: f := 0"
      frame: &frame018 !Frame {function: DOCTEST_ANON_FUNC_15, file: features_test.cpp, line: 41}
      expression: CHECK(levels[f] == doctest::Approx(host_level(pcm, f)).epsilon(1e-5))
      values: {'levels[f]': 66.5689926, 'doctest::Approx(host_level(pcm, f)).epsilon(1e-5)': 0.314535}
      unreadable: {'host_level(pcm, f)': 'it is computed by a call, and the result was not kept'}
      sizes: {f: 0}
      stack:
      - *frame018
      test_case: levels of white noise
      thread: 1
      signal: SIGTRAP
    trace: *trace019
answers:
- !Capture
  plan: *plan020
  conditions: !Conditions {checking: false, blocking: true}
  failure: *failure021
  trace: &trace028 !Trace
    launches:
    - !Launch
      number: 2
      kind: launch
      name: pcm_to_float
      stack: *callchain022
      kernel: *kernel015
      grid: [11, 1, 1]
      block: [128, 1, 1]
      thread: 1
    - !Launch
      number: 3
      kind: launch
      name: smooth_signal
      stack: *callchain023
      kernel: *kernel006
      grid: [11, 1, 1]
      block: [128, 1, 1]
      thread: 1
    - !Launch
      number: 4
      kind: launch
      name: frame_power
      stack: *callchain024
      kernel: *kernel011
      grid: [10, 1, 1]
      block: [128, 1, 1]
      thread: 1
    - !Launch
      number: 5
      kind: launch
      name: power_to_level
      stack: *callchain025
      kernel: *kernel017
      block: [64, 1, 1]
      thread: 1
- !Capture
  plan: *plan020
  conditions: !Conditions
    checking: false
    blocking: true
    kernel_schedules:
      *definition026: descending
      *definition027: descending
  failure: !Failure
    kind: check
    message: "CHECK( levels[f] == doctest::Approx(host_level(pcm, f)).epsilon(1e-5) ) is NOT correct!\n  values:\
      \ CHECK( 34.6487 == Approx( 0.314535 ) )\n  logged: f := 0"
    frame: *frame018
    expression: CHECK(levels[f] == doctest::Approx(host_level(pcm, f)).epsilon(1e-5))
    values: {'levels[f]': 34.6486855, 'doctest::Approx(host_level(pcm, f)).epsilon(1e-5)': 0.314535}
    unreadable: {'host_level(pcm, f)': 'it is computed by a call, and the result was not kept'}
    sizes: {f: 0}
    stack:
    - *frame018
    test_case: levels of white noise
    thread: 1
    signal: SIGTRAP
  trace: *trace028
- !Capture
  plan: *plan020
  conditions: !Conditions
    checking: false
    blocking: true
    kernel_schedules:
      *definition026: descending
  failure: !Failure
    kind: check
    message: "CHECK( levels[f] == doctest::Approx(host_level(pcm, f)).epsilon(1e-5) ) is NOT correct!\n  values:\
      \ CHECK( 7.47041 == Approx( 0.314535 ) )\n  logged: f := 0"
    frame: *frame018
    expression: CHECK(levels[f] == doctest::Approx(host_level(pcm, f)).epsilon(1e-5))
    values: {'levels[f]': 7.4704051, 'doctest::Approx(host_level(pcm, f)).epsilon(1e-5)': 0.314535}
    unreadable: {'host_level(pcm, f)': 'it is computed by a call, and the result was not kept'}
    sizes: {f: 0}
    stack:
    - *frame018
    test_case: levels of white noise
    thread: 1
    signal: SIGTRAP
  trace: *trace028
- !Capture
  plan: *plan020
  conditions: !Conditions
    checking: false
    blocking: true
    kernel_schedules:
      *definition027: descending
  failure: !Failure
    kind: check
    message: "CHECK( levels[f] == doctest::Approx(host_level(pcm, f)).epsilon(1e-5) ) is NOT correct!\n  values:\
      \ CHECK( 118.293 == Approx( 0.314535 ) )\n  logged: f := 0"
    frame: *frame018
    expression: CHECK(levels[f] == doctest::Approx(host_level(pcm, f)).epsilon(1e-5))
    values: {'levels[f]': 118.292732, 'doctest::Approx(host_level(pcm, f)).epsilon(1e-5)': 0.314535}
    unreadable: {'host_level(pcm, f)': 'it is computed by a call, and the result was not kept'}
    sizes: {f: 0}
    stack:
    - *frame018
    test_case: levels of white noise
    thread: 1
    signal: SIGTRAP
  trace: *trace028
