// The types of the API's responses, and those that the views share. Times are in milliseconds since 1970 unless noted.

/**
 * The response of `GET /api/state`, and the data of each event from `GET /api/events`.
 * @typedef {object} State
 * @property {string} source The interfaces or files that are being read.
 * @property {boolean} is_live
 * @property {boolean} has_ended
 * @property {number} now
 * @property {Record<string, Record<string, number>>} metrics The values by metric name and then by label.
 * @property {string[]} troubles The problems that make the health check fail.
 * @property {string[]} warnings
 * @property {(number | null)[]} cores The core of each worker.
 * @property {Alert[]} alerts
 * @property {number} total_alerts Also counts the alerts that are no longer listed.
 * @property {string} run_id
 * @property {number} plan_version
 * @property {Costs} costs
 * @property {Traffic} traffic
 * @property {Record<string, Loss>} query_losses
 * @property {boolean} accepts_actions
 * @property {boolean} has_incidents
 * @property {boolean} has_state_directory
 * @property {Mitigation[]} mitigations
 * @property {{alert: string, values: string[], until: number}[]} silences
 * @property {Record<string, {user: string, time: number, comment: string}>} acknowledgements
 */

/**
 * @typedef {object} Traffic
 * @property {number} step The width of a bin, in seconds.
 * @property {number[][]} bins The first second, packets, bytes, shed packets and dropped packets of each bin with traffic.
 * @property {number[][]} peaks The first second of each bin, and the packets and the bytes of its busiest second.
 * @property {number | null} flow_delay How many of the latest seconds can still get flow records.
 * @property {Talker[]} talkers
 * @property {Talker[]} destinations
 */

/**
 * The latest loss that may have removed rows of a query.
 * @typedef {{time: number | null, quality: string}} Loss
 */

/**
 * @typedef {object} Mitigation
 * @property {string} id
 * @property {string | null} incident
 * @property {string} target
 * @property {string} state
 * @property {number | null} until
 * @property {string | null} method
 * @property {string[]} routes
 * @property {number | null} coverage
 * @property {number | null} collateral
 * @property {string[]} rejections
 * @property {boolean} is_dry_run
 */

/**
 * An alert's, an incident's or a mitigation's message, as `--events` writes it. Its times are text.
 * @typedef {Record<string, any>} WireqlEvent
 */

/**
 * The response of `GET /api/catalog`.
 * @typedef {object} Catalog
 * @property {"live" | "capture" | null} packets
 * @property {boolean} has_history
 * @property {string | null} history_error
 * @property {boolean} has_asn_database
 * @property {Input[]} streams
 * @property {Store[]} stores
 * @property {Input[]} tables
 * @property {{names: string[], usage: string, doc: string}[]} functions
 *
 * @typedef {{name: string, doc?: string, fields: {name: string, type: string, doc?: string}[]}} Input
 * @typedef {Input & {period: number, covered: number[][], has_rows: boolean}} Store
 */

/**
 * The work done so far. The arrays have the order of the plan's edges and stages.
 * @typedef {object} Costs
 * @property {number} packets Nanoseconds spent on capturing and decoding.
 * @property {number[]} edges Nanoseconds spent on each edge.
 * @property {number[]} stages Nanoseconds spent in each stage.
 * @property {number[]} rows Rows sent over each edge.
 */

/**
 * A pair of hosts, or a destination. `margin` is half the width of the 95% confidence interval of `bytes`.
 * @typedef {{source?: string, destination: string, packets: number, bytes: number, margin: number}} Talker
 */

/**
 * @typedef {object} Alert
 * @property {string} id
 * @property {string} alert The name of the alert's query.
 * @property {string} severity
 * @property {"raised" | "cleared" | "told" | "unknown"} state `told` marks a single notification, which has no life
 *   cycle. `unknown` marks an alert from the history that is not open and has no clear.
 * @property {string[]} key
 * @property {number} raised_at
 * @property {number} updated_at
 * @property {number} last_seen_at The time of the latest row.
 * @property {string} message
 * @property {string} latest_message
 * @property {(number | null)[]} peaks The highest value of each column.
 * @property {number[]} [inexact_times] The times of the points that are not exact.
 * @property {string} quality
 * @property {Record<string, any>} facts The fields of the latest notification.
 * @property {[string, any][]} values The name and the latest value of each column.
 * @property {[number, (number | null)[]][]} [points] The values over time. Only `GET /api/alerts/ID` returns them.
 * @property {string} [query] The GSQL text. Only `GET /api/alerts/ID` returns it.
 */

/**
 * The response of `GET /api/plan`. An output is null if it is internal to another output.
 * @typedef {object} Plan
 * @property {string} partition
 * @property {{query: string, work: string}[]} stages
 * @property {PlanEdge[]} edges
 * @property {({name: string, severity: string | null, text: string, is_store: boolean} | null)[]} outputs
 */

/**
 * @typedef {object} PlanEdge
 * @property {{stream?: string, stage?: number}} from
 * @property {{stage?: number, output?: number}} to
 * @property {string} source
 * @property {boolean} combines Whether the edge pre-aggregates its rows.
 * @property {boolean} crosses_ring
 */

/**
 * The recent rows of one query. `total` also counts the rows that the server has not kept.
 * @typedef {object} Sheet
 * @property {string} name
 * @property {Column[]} columns
 * @property {number} total
 * @property {boolean} has_cut_windows
 * @property {boolean} has_order_by
 * @property {string | null} ranked_by
 * @property {Loss | null} latest_loss
 * @property {Row[]} rows
 * @property {string} [csv]
 *
 * @typedef {{name: string, type: string, is_temporal: boolean}} Column
 * @typedef {{time: number, window_end?: number, quality: string, is_partial: boolean, cells: any[]}} Row
 */

/**
 * What `request` throws for an error response. For an invalid query, `place` is the range of the offending text.
 * @typedef {{status?: number, error?: string, rendered?: string, place?: [number, number]}} ApiError
 */

/**
 * The times that a view shows. `to` is exclusive.
 * @typedef {object} TimeRange
 * @property {number} from
 * @property {number} to
 * @property {string} [preset] A key such as `1h` or `all`, if the range follows the end of the data.
 * @property {boolean} [isExplicit] Whether the range is in the URL.
 */

/**
 * Everything that a view draws itself from.
 * @typedef {object} Context
 * @property {State} state
 * @property {State | null} earlier The baseline for rates.
 * @property {Catalog} catalog
 * @property {string | undefined} selection The part of the URL fragment after the slash, as in `#alerts/ID`.
 * @property {URLSearchParams} params
 * @property {TimeRange} range
 */

/**
 * One page of the console.
 * @typedef {object} View
 * @property {HTMLElement[]} elements
 * @property {() => string | TimeRange} defaultRange The range of a live run if the URL has none.
 * @property {(context: Context) => void} update
 */

export {};
