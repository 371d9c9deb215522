// What `views::explorer` serialises, and what the scripts make of it. Times are nanoseconds from the capture's start.

type Span = { from_ns: number; to_ns: number };

/** Percentages of equal slices; empty if all are 0. */
type Lane = { label: string; is_gpu: boolean; rows: number; working: number[]; other: number[] };

type PackedBar = [
  lane: number,
  row: number,
  kind: number,
  offset: number,
  length: number,
  name: number,
  note: number,
  awaited: number,
];

type Stretch = Span & { texts: string[]; bars: PackedBar[]; marked: number[] };

type Step = Span & { number: number };

type Gain = { steps: number; before_ns: number; after_ns: number; recorder_ns: number };

/** Its span is that of the recording. */
type Fixed = Stretch & { gain: Gain };

type Example = { finding: number; title: string; recorded: Stretch; mask: string | null; fixed: Fixed[] };

type Explorer = Span & {
  window: Span;
  lanes: Lane[];
  steps: Step[];
  typical: Step | null;
  slowest: Step | null;
  /** The instants between the stretches that a server has. */
  tiles: number[];
  stretches: Stretch[];
  examples: Example[];
};

type Kind = { name: string; colour: string; ink: string; isOpen?: boolean };

type Bar = Span & {
  lane: number;
  row: number;
  kind: Kind;
  name: string;
  note: string;
  awaited: Bar | null;
  /** The examples that blame it. */
  examples: Example[];
};

/** A line of bars on the canvas. */
type Row = { lane: number; row: number; top: number; isFirst: boolean; bars: Bar[] };

type Layout = { width: number; height: number; left: number; rows: Row[] };
