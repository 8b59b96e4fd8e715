// The shapes of what the server sends, and of what the page makes of it. Times are microseconds.

/**
 * From the compiler's `editor` module.
 * @typedef {[number, number]} Place A start and an end in the program, in units of UTF-16.
 * @typedef {{place: Place | null, isError: boolean, message: string, notes: string[]}} Remark
 * @typedef {{period: number, start: number, delay: number}} Ticks
 * @typedef {{name: string, place: Place | null, isInput: boolean, isTable: boolean, ticks: Ticks | null}} Stream
 * @typedef {{shape: "event" | "row" | "stack", label: string, caption: string, count: string,
 *   arguments: [string, string][], choices: {name: string, meaning: string}[], place: Place | null,
 *   operands: Drawing[]}} Drawing
 * @typedef {{name: string, place: Place | null, reads: number[], writes: number[], drawing: Drawing,
 *   isEditable: boolean}} Query
 * @typedef {{colours: [Place, string][], streams: Stream[], queries: Query[]}} Description
 * @typedef {{query: number} | {stream: number}} Member
 * @typedef {[number, number]} Pair
 * @typedef {{size: Pair, boxes: [Member, string, Pair, Pair][], arrows: [Pair, Pair[]][]}} Graph
 * @typedef {"remove" | {add: {stream: string, operator: string | null, isBefore: boolean}} | {move: number}
 *   | {rename: string} | {stream: string} | {operator: {name: string, arguments: string[]}} | {count: string}} Edit
 * @typedef {{text: string, path: number[], dropped: string[]}} Edited
 */

/**
 * From `routes.rs`.
 * @typedef {{name: string, isUsed: boolean, stream: string | null, version: string}} SampleFile
 * @typedef {{path: string, name: string, text: string}} ProgramFile
 * @typedef {{file: ProgramFile | null, samples: SampleFile[], until: string | null, serve: string | null}} Opening
 * @typedef {{millis?: number, numbers?: Record<string, string>, lost?: number}} Point
 */

/**
 * From a trial. An item's `values` are JSON texts, with a line feed between two. They are never parsed.
 * @typedef {{name: string, ids: number[], starts: number[], ends: number[], layouts: string[][], layout: number[],
 *   values: string[]}} EventColumns
 * @typedef {{key: string, sources: {name: string, notes: string[]}[], zoneOffset: number,
 *   lanes: EventColumns[]}} Sample
 * @typedef {{starts: number[], ends: number[], values: string[], events: number[][]}} RowColumns
 * @typedef {{name: string, isPrinted: boolean, columns: string[]}} Heading
 * @typedef {{event: number | null, cause: string}} Rejected
 * @typedef {{events?: Sample | null, remarks?: Remark[], queries?: Heading[],
 *   rows?: RowColumns & {query: number}, reached?: number, rejected?: Rejected[], notes?: string[], report?: Report,
 *   declarations?: string, test?: string, stopped?: string, failed?: string}} Message
 */

/**
 * From `--why`.
 * @typedef {{text: string, place?: Place}} Clause
 * @typedef {{alias: string, stream: string, events: number,
 *   steps: {clause: Clause, passed: number, example: string | null}[]}} Funnel
 * @typedef {{clause: Clause, passed: number, stopped: number, is_partial: boolean}} Tested
 * @typedef {{alias: string, rows: {source: number, line: number}[], is_culprit: boolean}} MissEvent
 * @typedef {{start: number, end: number, events: MissEvent[], reason: string, cure: string | null}} Miss
 * @typedef {{kind: string, title: string, clause: Clause | null, stopped: number, is_partial: boolean,
 *   is_remote: boolean, misses: Miss[]}} Cause
 * @typedef {{rows: number, verdicts: {alias: string, text: string, clause: Clause | null}[]}} Focus
 * @typedef {{query: string, rows: number, aliases: Funnel[], conditions: Tested[], causes: Cause[],
 *   focus: Focus | null, notes: string[], upstream: Report[]}} Report
 */

/**
 * The page's own.
 * @typedef {object} Lane The events of a stream, the rows of a query or the ticks of a timer, in order of their ends.
 * @property {"events" | "rows" | "ticks"} kind
 * @property {string} name
 * @property {number[]} starts
 * @property {number[]} ends
 * @property {Uint8Array} tracks Items that overlap are on different tracks, as far as those go.
 * @property {number} longest The length of its longest item.
 * @property {(index: number) => [string, string][]} fields
 * @property {number[]} ids Those of its events.
 * @property {number[][]} events Those behind each of its rows.
 * @property {Ticks | null} ticks
 *
 * @typedef {{lane: Lane, index: number}} Item
 * @typedef {{sample: Sample, lanes: Lane[], byId: Map<number, Item>}} Events
 * @typedef {{text: string, lanes: Lane[], reached: number, rejected: Rejected[], notes: string[],
 *   stopped: string | null, failed: string | null}} Run
 * @typedef {{id: number, label: string, isCulprit: boolean}} Glow An event that is lit up.
 */

export {};
