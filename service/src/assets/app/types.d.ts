// What the API answers; /openapi.json has all of it.

type Trace = {
  id: string;
  name: string;
  title: string;
  also_named: string[];
  digest: string;
  windows: number;
  original: string | null;
  is_dump: boolean;
  uploaded_at: string;
  recorded_at: string | null;
  status: "queued" | "running" | "done" | "failed";
  progress?: number;
  verdict: string | null;
  verdict_status: string | null;
  headline: string | null;
  error: string | null;
  failure: string | null;
  is_known?: boolean;
};

type Page = { traces: Trace[]; total: number; offset: number };

type Terms = {
  max_upload: number;
  max_upload_text: string;
  too_large: string;
  takes_nsys_reports: boolean;
  export_command: string;
  needs_token: boolean;
};

/** The parts of a report that say which windows its trace has. */
type Choices = {
  trace: { duration_ns: number };
  steps?: { total: number; warm_up: number } | null;
  tables: { ranges: { name: string; count: number }[] };
};
