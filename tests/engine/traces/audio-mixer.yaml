# Recorded by: python tests/engine/recordings.py audio-mixer
finding: !Finding
  test: &test001 !Test {program: !Path 'mixer_test'}
  runs:
  - !Observation
    test: *test001
    conditions: !Conditions {}
    status: 0
    failed: false
    trace: !Trace
      launches:
      - &launch015 !Launch
        number: 1
        kind: copy
        name: cudaMemcpy
        stack: !CallChain
        - !Frame {function: 'Mixer::Mixer(int, std::vector<float, std::allocator<float> > const&)', file: mixer.cu,
          line: 49}
        - &frame002 !Frame {function: main, file: mixer_test.cu, line: 21}
        - &frame003 !Frame {function: _start}
        writes: [[35321811148800, 35321811148816]]
        thread: 1
      - &launch016 !Launch
        number: 2
        kind: fill
        name: cudaMemset
        stack: !CallChain
        - !Frame {function: 'Mixer::Mixer(int, std::vector<float, std::allocator<float> > const&)', file: mixer.cu,
          line: 50}
        - *frame002
        - *frame003
        writes: [[35321811218432, 35321811295232]]
        thread: 1
      - &launch017 !Launch
        number: 3
        kind: copy
        name: cudaMemcpyAsync
        stack: &callchain023 !CallChain
        - !Frame {function: 'Mixer::submit(std::vector<short, std::allocator<short> > const&)', file: mixer.cu,
          line: 70}
        - &frame004 !Frame {function: main, file: mixer_test.cu, line: 22}
        - *frame003
        stream: 1
        reads: [[35258460274688, 35258460313088]]
        writes: [[35321811042304, 35321811080704]]
        thread: 1
      - &launch007 !Launch
        number: 4
        kind: launch
        name: decodeTracks
        stack: &callchain024 !CallChain
        - &frame008 !Frame {function: 'Mixer::submit(std::vector<short, std::allocator<short> > const&)', file: mixer.cu,
          line: 71}
        - *frame004
        - *frame003
        kernel: &kernel012 !Kernel
          definition: !Definition {qualified_name: decodeTracks, file: mixer.cu, line: 14, real_file: mixer.cu}
          instance: decodeTracks
          symbol: _Z12decodeTracksPKsPfi
        grid: [75, 1, 1]
        block: [256, 1, 1]
        stream: 1
        reads: [[35321811042304, 35321811080704]]
        writes: [[35321811218432, 35321811295232]]
        thread: 1
      - &launch009 !Launch
        number: 5
        kind: launch
        name: mixTracks
        stack: !CallChain
        - &frame011 !Frame {function: 'Mixer::render(float)', file: mixer.cu, line: 78}
        - &frame005 !Frame {function: main, file: mixer_test.cu, line: 23}
        - *frame003
        kernel: &kernel006 !Kernel
          definition: !Definition {qualified_name: mixTracks, file: mixer.cu, line: 21, real_file: mixer.cu}
          instance: mixTracks
          symbol: _Z9mixTracksPKfS0_Pfii
        grid: [19, 1, 1]
        block: [256, 1, 1]
        stream: 2
        reads: [[35321811148800, 35321811148816], [35321811218432, 35321811295232]]
        writes: [[35321811361792, 35321811380992]]
        thread: 1
      - &launch018 !Launch
        number: 6
        kind: launch
        name: limitPeaks
        stack: !CallChain
        - !Frame {function: 'Mixer::render(float)', file: mixer.cu, line: 79}
        - *frame005
        - *frame003
        kernel: &kernel014 !Kernel
          definition: !Definition {qualified_name: limitPeaks, file: mixer.cu, line: 32, real_file: mixer.cu}
          instance: limitPeaks
          symbol: _Z10limitPeaksPffi
        grid: [19, 1, 1]
        block: [256, 1, 1]
        stream: 2
        reads: [[35321811361792, 35321811380992]]
        writes: [[35321811361792, 35321811380992]]
        thread: 1
      - &launch019 !Launch
        number: 7
        kind: download
        name: cudaMemcpyAsync
        stack: !CallChain
        - !Frame {function: 'Mixer::render(float)', file: mixer.cu, line: 81}
        - *frame005
        - *frame003
        stream: 2
        reads: [[35321811361792, 35321811380992]]
        thread: 1
      hazards:
      - !Hazard
        cause: !Cause 'stream'
        kind: !Kind 'stream-order'
        kernel: *kernel006
        frame: &frame010 !Frame {function: mixTracks, file: mixer.cu, line: 28, column: 9}
        accesses:
        - !Access
          action: write
          launch: *launch007
          frames:
          - &frame020 !Frame {function: decodeTracks, file: mixer.cu, line: 18, column: 9}
          thread: 0
          place: *frame008
        - !Access
          action: read
          launch: *launch009
          frames:
          - *frame010
          block: 0
          thread: 0
          place: *frame011
        launches: !Set [4, 5]
        space: global
        address: 35321811218432
        facts: !Facts
          region: !Region
            offset: 0
            size: 76800
            allocated_at: &frame021 !Frame {function: 'Mixer::Mixer(int, std::vector<float, std::allocator<float>
                > const&)', file: mixer.cu, line: 47}
      has_kernels: true
      numerics:
        *kernel012: &numerics013 !Numerics {precision: !Precision 'single'}
        *kernel006: *numerics013
        *kernel014: &numerics022 !Numerics {}
  - !Observation
    test: *test001
    conditions: !Conditions {schedule: descending}
    status: 0
    failed: false
    trace: !Trace
      launches:
      - *launch015
      - *launch016
      - *launch017
      - *launch007
      - *launch009
      - *launch018
      - *launch019
      hazards:
      - !Hazard
        cause: !Cause 'stream'
        kind: !Kind 'stream-order'
        kernel: *kernel006
        frame: *frame010
        accesses:
        - !Access
          action: write
          launch: *launch007
          frames:
          - *frame020
          thread: 191
          place: *frame008
        - !Access
          action: read
          launch: *launch009
          frames:
          - *frame010
          block: 18
          thread: 191
          place: *frame011
        launches: !Set [4, 5]
        space: global
        address: 35321811237628
        facts: !Facts
          region: !Region
            offset: 19196
            size: 76800
            allocated_at: *frame021
      has_kernels: true
      numerics:
        *kernel012: *numerics013
        *kernel006: *numerics013
        *kernel014: *numerics022
  - !Observation
    test: *test001
    conditions: !Conditions {schedule: random}
    status: 0
    failed: false
    trace: !Trace
      launches:
      - *launch015
      - *launch016
      - *launch017
      - *launch007
      - *launch009
      - *launch018
      - *launch019
      hazards:
      - !Hazard
        cause: !Cause 'stream'
        kind: !Kind 'stream-order'
        kernel: *kernel006
        frame: *frame010
        accesses:
        - !Access
          action: write
          launch: *launch007
          frames:
          - *frame020
          thread: 8
          place: *frame008
        - !Access
          action: read
          launch: *launch009
          frames:
          - *frame010
          block: 18
          thread: 8
          place: *frame011
        launches: !Set [4, 5]
        space: global
        address: 35321811236896
        facts: !Facts
          region: !Region
            offset: 18464
            size: 76800
            allocated_at: *frame021
      has_kernels: true
      numerics:
        *kernel012: *numerics013
        *kernel006: *numerics013
        *kernel014: *numerics022
  - !Observation
    test: *test001
    conditions: &conditions025 !Conditions {schedule: deferred}
    status: -6
    failed: true
    trace: &trace027 !Trace
      launches:
      - *launch015
      - *launch016
      - !Launch
        number: 3
        kind: copy
        name: cudaMemcpyAsync
        stack: *callchain023
        stream: 1
        thread: 1
      - !Launch
        number: 4
        kind: launch
        name: decodeTracks
        stack: *callchain024
        kernel: *kernel012
        grid: [75, 1, 1]
        block: [256, 1, 1]
        stream: 1
        thread: 1
      - *launch009
      - *launch018
      - *launch019
      has_kernels: true
      numerics:
        *kernel012: *numerics013
        *kernel006: *numerics013
        *kernel014: *numerics022
  capture: !Capture
    plan: &plan028 !Plan
      test: *test001
    conditions: *conditions025
    failure: !Failure
      kind: check
      message: 'mixer_test: mixer_test.cu:30: int main(): Assertion `std::fabs(out[i] - want) < 1e-5'' failed.'
      frame: &frame026 !Frame {function: main, file: mixer_test.cu, line: 30}
      expression: assert(std::fabs(out[i] - want) < 1e-5)
      values: {'out[i]': 0.0, want: 0.2215484610430849}
      sizes: {i: 0, samples: 4800, lcg: 1881844864}
      stack:
      - *frame026
      thread: 1
      signal: SIGABRT
      shows_all_operands: true
    trace: *trace027
answers:
- !Capture
  plan: *plan028
  conditions: !Conditions {checking: false}
  failure: null
  trace: !Trace
    launches:
    - !Launch
      number: 4
      kind: launch
      name: decodeTracks
      stack: &callchain029 !CallChain []
      kernel: *kernel012
      grid: [75, 1, 1]
      block: [256, 1, 1]
      stream: 1
      thread: 1
    - !Launch
      number: 5
      kind: launch
      name: mixTracks
      stack: *callchain029
      kernel: *kernel006
      grid: [19, 1, 1]
      block: [256, 1, 1]
      stream: 2
      thread: 1
    - !Launch
      number: 6
      kind: launch
      name: limitPeaks
      stack: *callchain029
      kernel: *kernel014
      grid: [19, 1, 1]
      block: [256, 1, 1]
      stream: 2
      thread: 1
