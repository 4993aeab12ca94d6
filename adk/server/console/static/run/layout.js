// Places an outline's nodes in columns, from left to right, and routes its edges between them.

const NODE = { width: 152, height: 48 };
const TERMINAL = { width: 54, height: 26 };
const BEND = { width: 0, height: 6 };
const GAP = { x: 52, y: 16 };
const STRAIGHT = 7; // At each end of a line, for the head of its arrow.
const MARGIN = 20;

export function layOut({ nodes, edges }) {
  const cells = new Map();
  for (const node of nodes) {
    const into = edges.filter((edge) => edge.target === node.name && !edge.back);
    const before = node.kind === "end" ? [...cells.values()] : into.map((e) => cells.get(e.source));
    const column = Math.max(-1, ...before.map((cell) => cell.column)) + 1;
    const size = ["start", "end"].includes(node.kind) ? TERMINAL : NODE;
    cells.set(node.name, { node, column, before: [], ...size });
  }
  // Two nodes that lead to each other get one line, with a head at each end.
  const hasTwin = ({ source, target }) =>
    source !== target && edges.some((edge) => edge.source === target && edge.target === source);
  const drawn = edges.filter((edge) => !(edge.back && hasTwin(edge)));
  const routes = drawn.map((edge) => route(cells.get(edge.source), cells.get(edge.target)));
  const size = arrange([...new Set([...cells.values(), ...routes.flat()])]);
  const lines = drawn.map((edge, at) => ({ edge, path: pathOf(routes[at]), bothWays: hasTwin(edge) }));
  return { ...size, cells: [...cells.values()], lines };
}

/** The cells that an edge passes: a bend keeps it clear of the nodes in each column between. */
function route(source, target) {
  if (source.column === target.column) return [source, target];
  const [left, right] = source.column < target.column ? [source, target] : [target, source];
  const cells = [left];
  for (let column = left.column + 1; column < right.column; column++) {
    cells.push({ column, before: [cells.at(-1)], ...BEND });
  }
  right.before.push(cells.at(-1));
  cells.push(right);
  return left === source ? cells : cells.reverse();
}

/** Centre each column, with every cell near those that lead to it. */
function arrange(cells) {
  const columns = [];
  for (const cell of cells) (columns[cell.column] ??= []).push(cell);
  const heightOf = (column) => column.reduce((sum, cell) => sum + cell.height + GAP.y, -GAP.y);
  const height = Math.max(...columns.map(heightOf)) + 2 * MARGIN;
  const level = ({ before }) => before.reduce((sum, cell) => sum + cell.y / before.length, 0);
  let x = MARGIN;
  for (const column of columns) {
    const width = Math.max(...column.map((cell) => cell.width));
    let y = (height - heightOf(column)) / 2;
    for (const cell of column.sort((a, b) => level(a) - level(b))) {
      Object.assign(cell, { x: x + width / 2, y: y + cell.height / 2, width: cell.width || width });
      y += cell.height + GAP.y;
    }
    x += width + GAP.x;
  }
  return { width: x - GAP.x + MARGIN, height };
}

function pathOf(cells) {
  const [first, last] = [cells[0], cells.at(-1)];
  if (first.column === last.column) {
    const [from, to] = [first.y - first.height / 2, last.y - last.height / 2];
    const [right, left] = [first.x - 24, last.x - 56];
    return `M${right},${from} C${right},${from - 18} ${left},${to - 18} ${left},${to}`;
  }
  const side = Math.sign(last.x - first.x);
  const rim = first.x + (side * first.width) / 2;
  let [x, y] = [rim + side * STRAIGHT, first.y];
  let path = `M${rim},${y} H${x}`;
  for (const cell of cells.slice(1)) {
    const near = cell.x - side * (cell.width / 2 + STRAIGHT);
    const [middle, level] = [(x + near) / 2, cell.y];
    x = cell.x + (side * cell.width * (cell === last ? -1 : 1)) / 2;
    path += ` C${middle},${y} ${middle},${level} ${near},${level} H${x}`;
    y = level;
  }
  return path;
}
