// @ts-check
// Runs table operations with LanceDB: one JSON request per input line, one JSON reply per output line.
// It calls the native binding, which takes and returns Arrow IPC bytes, so apache-arrow never touches a value.
import { mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";

const modules = resolve(process.env.LANCE_ORACLES ?? ".", "node", "node_modules");
const { Connection, Index } = createRequire(import.meta.url)(join(modules, "@lancedb/lancedb/dist/native.js"));

/** @typedef {Record<string, any>} Request */

/** @type {Record<string, (table: any, request: Request) => Promise<unknown>>} */
const operations = {
  append: (t, r) => t.add(readFileSync(r.data), "append"),
  append_external: (t, r) => t.add(readFileSync(r.data), "append", undefined, true),
  fetch_blobs: async (t, r) => {
    const blobs = await t.fetchBlobs(r.name, r.rows.map(BigInt));
    writeFileSync(r.out, JSON.stringify(blobs.map((/** @type {Buffer?} */ blob) => blob?.toString("base64") ?? null)));
  },
  overwrite: (t, r) => t.add(readFileSync(r.data), "overwrite"),
  delete: (t, r) => t.delete(r.where),
  update: (t, r) => t.update(r.where, Object.entries(r.values)),
  upsert: (t, r) => t.mergeInsert([r.on]).whenMatchedUpdateAll().whenNotMatchedInsertAll().execute(readFileSync(r.data)),
  add_column: (t, r) => t.addColumns([{ name: r.name, valueSql: r.sql }]),
  add_computed_column: async (t, r) => {
    await t.addComputedColumns([{ name: r.name, valueSql: r.sql }]);
    return t.refreshColumn(r.name);
  },
  add_null_columns: (t, r) => t.addColumnsWithSchema(readFileSync(r.data)),
  drop_column: (t, r) => t.dropColumns([r.name]),
  rename_column: (t, r) => t.alterColumns([{ path: r.name, rename: r.to }]),
  cast_column: (t, r) => t.alterColumns([{ path: r.name, dataType: r.to }]),
  compact: (t) => t.optimize(),
  purge: (t) => t.optimize(Date.now() + 1000),
  scalar_index: (t, r) => t.createIndex(Index.btree(), r.name),
  vector_index: (t, r) => t.createIndex(Index.ivfFlat("l2", 2), r.name),
  bitmap_index: (t, r) => t.createIndex(Index.bitmap(), r.name),
  label_index: (t, r) => t.createIndex(Index.labelList(), r.name),
  text_index: (t, r) => t.createIndex(Index.fts(), r.name),
  pq_index: (t, r) => t.createIndex(Index.ivfPq("l2", 2, 2), r.name),
  ivf_index: (t, r) => t.createIndex(Index[r.type === "ivf_pq" ? "ivfPq" : "ivfFlat"](r.metric, r.partitions, r.sub_vectors, r.bits), r.name, true, null, null, r.train),
  hnsw_index: (t, r) => t.createIndex(Index.hnswSq("l2", 2), r.name, true, null, null, r.train),
  unindexed_rows: async (t, r) => {
    const stats = await Promise.all((await t.listIndices()).map(async (/** @type {any} */ i) => [i.name, (await t.indexStats(i.name)).numUnindexedRows]));
    writeFileSync(r.out, JSON.stringify(Object.fromEntries(stats)));
  },
  start_log: async (t, r) => {
    await t.setUnenforcedPrimaryKey([r.on]);
    await t.setLsmWriteSpec({ specType: "unsharded" });
  },
  flushed_upsert: async (t, r) => {
    await operations.upsert(t, r);
    await t.closeLsmWriters();
  },
  stop_log: (t) => t.unsetLsmWriteSpec(),
  tag: async (t, r) => (await t.tags()).create(r.name, await t.version()),
  restore: async (t, r) => {
    await t.checkout(r.version);
    await t.restore();
  },
  dump: async (t, r) => {
    if (r.version != null) await t.checkout(r.version);
    const query = t.query();
    if (r.where) query.onlyIf(r.where);
    if (r.words) query.fullTextSearch({ query: r.words, columns: null });
    if (r.offset != null) query.offset(r.offset);
    if (r.limit != null) query.limit(r.limit);
    await writeRows(query, r);
  },
  take: async (t, r) => {
    if (r.version != null) await t.checkout(r.version);
    await writeRows(t.takeOffsets(r.rows), r);
  },
  search: async (t, r) => {
    const query = t.query().nearestTo(Float32Array.from(r.vector));
    query.column(r.name);
    query.limit(r.limit ?? 10);
    if (r.where) query.onlyIf(r.where);
    if (r.metric) query.distanceType(r.metric);
    if (r.refine) query.refineFactor(r.refine);
    if (r.probes) query.nprobes(r.probes);
    if (r.bypass_index) query.bypassVectorIndex();
    await writeRows(query, r);
  },
  indexes: async (t, r) => writeFileSync(r.out, JSON.stringify((await t.listIndices()).map((/** @type {any} */ i) => i.name))),
};

/** Writes the schema to 0.arrow and each batch to 1.arrow, 2.arrow, ... under r.out, and the query's plan to r.plan.
 * @param {any} query @param {Request} r */
async function writeRows(query, r) {
  if (r.columns) query.selectColumns(r.columns);
  if (r.row_ids) query.withRowId();
  if (r.plan) writeFileSync(r.plan, await query.explainPlan(true));
  writeFileSync(join(r.out, "0.arrow"), await query.outputSchema());
  const batches = await query.execute();
  for (let n = 1, ipc; (ipc = await batches.next()); n++) writeFileSync(join(r.out, `${n}.arrow`), ipc);
}

/** @param {Request} r @returns {Promise<any>} the database that holds the dataset */
const connect = (r) => Connection.new(dirname(r.dataset), { storageOptions: r.storage_options });

/** @param {Request} r @returns {Promise<number>} the table's version afterwards */
async function create(r) {
  const storageOptions = Object.fromEntries(
    [
      ["new_table_data_storage_version", r.file_version],
      ["new_table_enable_v2_manifest_paths", r.v2_manifest_names],
      ["new_table_enable_stable_row_ids", r.stable_row_ids],
    ].filter(([, value]) => value != null).map(([key, value]) => [key, String(value)]),
  );
  const db = await connect(r);
  const table = await db.createTable(basename(r.dataset, ".lance"), readFileSync(r.data), "create", [], storageOptions);
  return table.version();
}

/** @typedef {{table: any, close: () => void}} Handle */

/** Handles that fall behind, for tests of stale writers.
 * @type {Map<string, Handle>} */
const held = new Map();

/** LanceDB opens only NAME.lance inside a database, so a local dataset is linked into an empty one.
 * @param {Request} r @returns {Promise<Handle>} */
async function open(r) {
  let dataset = r.dataset;
  let close = () => {};
  if (!dataset.includes("://")) {
    const database = mkdtempSync(join(tmpdir(), "lancedb-"));
    close = () => rmSync(database, { recursive: true });
    dataset = join(database, "data.lance");
    symlinkSync(r.dataset, dataset);
  }
  try {
    return { table: await (await connect({ ...r, dataset })).openTable(basename(dataset, ".lance"), []), close };
  } catch (error) {
    close();
    throw error;
  }
}

/** @param {Request} r @returns {Promise<number>} the table's version afterwards */
async function apply(r) {
  if (r.op !== "hold" && !(r.op in operations)) throw new Error(`unknown operation ${r.op}`);
  const handle = r.held ? held.get(r.dataset) : await open(r);
  if (!handle) throw new Error("the dataset is not held");
  if (r.op === "hold") {
    held.set(r.dataset, handle);
    return handle.table.version();
  }
  if (r.held) held.delete(r.dataset);
  try {
    await operations[r.op](handle.table, r);
    return await handle.table.version();
  } finally {
    handle.close();
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  const reply = await (request.op === "create" ? create(request) : apply(request)).then(
    (version) => ({ version }),
    (error) => ({ error: String(error) }),
  );
  console.log(JSON.stringify(reply));
}
