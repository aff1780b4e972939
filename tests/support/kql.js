// Runs Microsoft's KQL parser for kql.py. Reads one {tables, statements} JSON object per line, and writes one line
// with the problems and result columns of each statement.
require("@kusto/language-service-next/bridge.min.js");
require("@kusto/language-service-next/Kusto.Language.Bridge.min.js");

const { GlobalState, KustoCode, Symbols, Syntax } = Kusto.Language;

const convertToArray = (list) => (list ? Bridge.toArray(list) : []);

function analyzeStatement(statement, globals) {
  const code = KustoCode.ParseAndAnalyze(statement, globals);
  const problems = convertToArray(code.GetDiagnostics()).map(
    (diagnostic) => `${diagnostic.Message} At: ${statement.substr(diagnostic.Start, 40)}`,
  );
  // The parser reports no diagnostic for a misspelled command, or for a second command in one statement.
  for (const kind of ["UnknownCommand", "PartialCommand", "BadCommand", "SkippedTokens"]) {
    if (Syntax[kind] && code.Syntax.GetDescendants(Syntax[kind]).Count) problems.push(kind);
  }
  const columns = convertToArray(code.ResultType?.Columns).map((column) => [column.Name, column.Type.Name]);
  return { problems, columns: Object.fromEntries(columns) };
}

require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { tables, statements } = JSON.parse(line);
  const tableSymbols = Object.entries(tables).map(([name, columns]) =>
    Symbols.TableSymbol.From(`(${columns})`).WithName(name),
  );
  const globals = GlobalState.Default.WithDatabase(new Symbols.DatabaseSymbol.ctor("database", tableSymbols));
  console.log(JSON.stringify(statements.map((statement) => analyzeStatement(statement, globals))));
});
