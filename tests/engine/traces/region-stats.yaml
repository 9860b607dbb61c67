# Recorded by: python tests/engine/recordings.py region-stats
finding: !Finding
  test: &test001 !Test {program: !Path 'regions_test'}
  runs:
  - !Observation
    test: *test001
    conditions: !Conditions {}
    status: 1
    failed: true
    trace: &trace020 !Trace
      launches:
      - !Launch
        number: 1
        kind: copy
        name: cudaMemcpy
        stack: !CallChain
        - !Frame {function: 'MeasureRegions(std::vector<unsigned char, std::allocator<unsigned char> > const&, std::vector<int,
            std::allocator<int> > const&, int, int)', file: regions.cu, line: 47}
        - &frame002 !Frame {function: 'RegionsTest_AreaAndMeanOfSquares_Test::TestBody()', file: regions_test.cc,
          line: 30}
        - &frame003 !Frame {function: 'void testing::internal::HandleExceptionsInMethodIfSupported<testing::Test,
            void>(testing::Test*, void (testing::Test::*)(), char const*)'}
        - &frame004 !Frame {function: 'testing::Test::Run()'}
        - &frame005 !Frame {function: 'testing::TestInfo::Run()'}
        - &frame006 !Frame {function: 'testing::TestSuite::Run()'}
        - &frame007 !Frame {function: 'testing::internal::UnitTestImpl::RunAllTests()'}
        - &frame008 !Frame {function: 'bool testing::internal::HandleExceptionsInMethodIfSupported<testing::internal::UnitTestImpl,
            bool>(testing::internal::UnitTestImpl*, bool (testing::internal::UnitTestImpl::*)(), char const*)'}
        - &frame009 !Frame {function: 'testing::UnitTest::Run()'}
        - &frame010 !Frame {function: main}
        - &frame011 !Frame {function: _start}
        writes: [[35321811042304, 35321811051520]]
        thread: 1
      - !Launch
        number: 2
        kind: copy
        name: cudaMemcpy
        stack: !CallChain
        - !Frame {function: 'MeasureRegions(std::vector<unsigned char, std::allocator<unsigned char> > const&, std::vector<int,
            std::allocator<int> > const&, int, int)', file: regions.cu, line: 48}
        - *frame002
        - *frame003
        - *frame004
        - *frame005
        - *frame006
        - *frame007
        - *frame008
        - *frame009
        - *frame010
        - *frame011
        writes: [[35321811120128, 35321811156992]]
        thread: 1
      - !Launch
        number: 3
        kind: fill
        name: cudaMemset
        stack: !CallChain
        - !Frame {function: 'MeasureRegions(std::vector<unsigned char, std::allocator<unsigned char> > const&, std::vector<int,
            std::allocator<int> > const&, int, int)', file: regions.cu, line: 49}
        - *frame002
        - *frame003
        - *frame004
        - *frame005
        - *frame006
        - *frame007
        - *frame008
        - *frame009
        - *frame010
        - *frame011
        writes: [[35321811222528, 35321811222564]]
        thread: 1
      - !Launch
        number: 4
        kind: launch
        name: SubtractDark
        stack: &callchain023 !CallChain
        - !Frame {function: 'MeasureRegions(std::vector<unsigned char, std::allocator<unsigned char> > const&, std::vector<int,
            std::allocator<int> > const&, int, int)', file: regions.cu, line: 51}
        - *frame002
        - *frame003
        - *frame004
        - *frame005
        - *frame006
        - *frame007
        - *frame008
        - *frame009
        - *frame010
        - *frame011
        kernel: &kernel015 !Kernel
          definition: !Definition {qualified_name: SubtractDark, file: regions.cu, line: 16, real_file: regions.cu}
          instance: SubtractDark
          symbol: _Z12SubtractDarkPhii
        grid: [36, 1, 1]
        block: [256, 1, 1]
        reads: [[35321811042304, 35321811051520]]
        writes: [[35321811042304, 35321811051520]]
        thread: 1
      - !Launch
        number: 5
        kind: launch
        name: CountPixels
        stack: &callchain024 !CallChain
        - !Frame {function: 'MeasureRegions(std::vector<unsigned char, std::allocator<unsigned char> > const&, std::vector<int,
            std::allocator<int> > const&, int, int)', file: regions.cu, line: 52}
        - *frame002
        - *frame003
        - *frame004
        - *frame005
        - *frame006
        - *frame007
        - *frame008
        - *frame009
        - *frame010
        - *frame011
        kernel: &kernel016 !Kernel
          definition: !Definition {qualified_name: CountPixels, file: regions.cu, line: 21, real_file: regions.cu}
          instance: CountPixels
          symbol: _Z11CountPixelsPKiPji
        grid: [36, 1, 1]
        block: [256, 1, 1]
        reads: [[35321811120128, 35321811156992], [35321811222528, 35321811222564]]
        writes: [[35321811222528, 35321811222564]]
        thread: 1
      - &launch013 !Launch
        number: 6
        kind: launch
        name: SumIntensity
        stack: &callchain025 !CallChain
        - !Frame {function: 'MeasureRegions(std::vector<unsigned char, std::allocator<unsigned char> > const&, std::vector<int,
            std::allocator<int> > const&, int, int)', file: regions.cu, line: 53}
        - *frame002
        - *frame003
        - *frame004
        - *frame005
        - *frame006
        - *frame007
        - *frame008
        - *frame009
        - *frame010
        - *frame011
        kernel: &kernel012 !Kernel
          definition: !Definition {qualified_name: SumIntensity, file: regions.cu, line: 26, real_file: regions.cu}
          instance: SumIntensity
          symbol: _Z12SumIntensityPKhPKiPji
        grid: [36, 1, 1]
        block: [256, 1, 1]
        reads: [[35321811042304, 35321811051520], [35321811120128, 35321811156992], [35321811292160, 35321811292196]]
        writes: [[35321811292160, 35321811292196]]
        thread: 1
      - !Launch
        number: 7
        kind: launch
        name: Summarize
        stack: &callchain026 !CallChain
        - !Frame {function: 'MeasureRegions(std::vector<unsigned char, std::allocator<unsigned char> > const&, std::vector<int,
            std::allocator<int> > const&, int, int)', file: regions.cu, line: 54}
        - *frame002
        - *frame003
        - *frame004
        - *frame005
        - *frame006
        - *frame007
        - *frame008
        - *frame009
        - *frame010
        - *frame011
        kernel: &kernel018 !Kernel
          definition: !Definition {qualified_name: Summarize, file: regions.cu, line: 31, real_file: regions.cu}
          instance: Summarize
          symbol: _Z9SummarizePKjS0_P6Regioni
        block: [64, 1, 1]
        reads: [[35321811222528, 35321811222564], [35321811292160, 35321811292196]]
        writes: [[35321811361792, 35321811361864]]
        thread: 1
      - !Launch
        number: 8
        kind: download
        name: cudaMemcpy
        stack: !CallChain
        - !Frame {function: 'MeasureRegions(std::vector<unsigned char, std::allocator<unsigned char> > const&, std::vector<int,
            std::allocator<int> > const&, int, int)', file: regions.cu, line: 58}
        - *frame002
        - *frame003
        - *frame004
        - *frame005
        - *frame006
        - *frame007
        - *frame008
        - *frame009
        - *frame010
        - *frame011
        reads: [[35321811361792, 35321811361864]]
        thread: 1
      hazards:
      - !Hazard
        cause: !Cause 'uninitialized'
        kind: !Kind 'uninitialized'
        kernel: *kernel012
        frame: &frame014 !Frame {function: SumIntensity, file: regions.cu, line: 28, column: 3}
        accesses:
        - !Access
          action: atomic
          launch: *launch013
          frames:
          - !Frame {function: '_INTERNAL_10_regions_cu_dcd486a6::atomicAdd', file: system/device_atomic_functions.hpp,
            line: 112, column: 3}
          - *frame014
          block: 0
          thread: 0
          place: *frame014
        launches: !Set [6]
        space: global
        address: 35321811292160
        facts: !Facts
          region: !Region
            offset: 0
            size: 36
            allocated_at: !Frame {function: DeviceAlloc<unsigned int>, file: regions.cu, line: 12}
          size: 4
      has_kernels: true
      numerics:
        *kernel015: !Numerics {}
        *kernel016: &numerics017 !Numerics {has_atomics: true}
        *kernel012: *numerics017
        *kernel018: !Numerics {precision: !Precision 'single'}
  capture: !Capture
    plan: &plan021 !Plan
      test: *test001
    conditions: !Conditions {blocking: true}
    failure: &failure022 !Failure
      kind: check
      message: "Expected equality of these values:\n  regions[r].mean_intensity\n    Which is: 1104963.8\n  totals[r]\
        \ / 1024\n    Which is: 114.89062\nregion 0"
      frame: &frame019 !Frame {function: 'RegionsTest_AreaAndMeanOfSquares_Test::TestBody', file: regions_test.cc,
        line: 35}
      expression: ASSERT_FLOAT_EQ(regions[r].mean_intensity, totals[r] / 1024)
      values: {'regions[r].mean_intensity': 1104963.75, 'totals[r]': 117648.0, 'totals[r] / 1024': 114.89062}
      sizes: {r: 0}
      stack:
      - *frame019
      test_case: RegionsTest.AreaAndMeanOfSquares
      thread: 1
      signal: SIGTRAP
      shows_all_operands: true
    trace: *trace020
answers:
- !Capture
  plan: *plan021
  conditions: !Conditions {checking: false, blocking: true}
  failure: *failure022
  trace: &trace027 !Trace
    launches:
    - !Launch
      number: 4
      kind: launch
      name: SubtractDark
      stack: *callchain023
      kernel: *kernel015
      grid: [36, 1, 1]
      block: [256, 1, 1]
      thread: 1
    - !Launch
      number: 5
      kind: launch
      name: CountPixels
      stack: *callchain024
      kernel: *kernel016
      grid: [36, 1, 1]
      block: [256, 1, 1]
      thread: 1
    - !Launch
      number: 6
      kind: launch
      name: SumIntensity
      stack: *callchain025
      kernel: *kernel012
      grid: [36, 1, 1]
      block: [256, 1, 1]
      thread: 1
    - !Launch
      number: 7
      kind: launch
      name: Summarize
      stack: *callchain026
      kernel: *kernel018
      block: [64, 1, 1]
      thread: 1
- !Capture
  plan: *plan021
  conditions: !Conditions {checking: false, blocking: true, fill_seed: 1}
  failure: !Failure
    kind: check
    message: "Expected equality of these values:\n  regions[r].mean_intensity\n    Which is: 1054147\n  totals[r]\
      \ / 1024\n    Which is: 114.89062\nregion 0"
    frame: *frame019
    expression: ASSERT_FLOAT_EQ(regions[r].mean_intensity, totals[r] / 1024)
    values: {'regions[r].mean_intensity': 1054147.0, 'totals[r]': 117648.0, 'totals[r] / 1024': 114.89062}
    sizes: {r: 0}
    stack:
    - *frame019
    test_case: RegionsTest.AreaAndMeanOfSquares
    thread: 1
    signal: SIGTRAP
    shows_all_operands: true
  trace: *trace027
- !Capture
  plan: *plan021
  conditions: !Conditions {checking: false, blocking: true, disturbed_copy: 8}
  failure: !Failure
    kind: check
    message: "Expected equality of these values:\n  regions[r].area\n    Which is: 1083392271\n  1024u\n    Which\
      \ is: 1024\nregion 0"
    frame: &frame028 !Frame {function: 'RegionsTest_AreaAndMeanOfSquares_Test::TestBody', file: regions_test.cc,
      line: 34}
    expression: ASSERT_EQ(regions[r].area, 1024u)
    values: {'regions[r].area': 1083392271, 1024u: 1024}
    sizes: {r: 0}
    stack:
    - *frame028
    test_case: RegionsTest.AreaAndMeanOfSquares
    thread: 1
    signal: SIGTRAP
    shows_all_operands: true
  trace: *trace027
