// The entry point of a scan report or a cluster report.

const reportData = readPageData();
new ResultsTable(getElement("report"), reportData.columns).setRows(reportData.rows);
