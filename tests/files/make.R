# Writes the tables of R that README.md lists. Run it in this folder.
plots <- data.frame(treated = c(TRUE, FALSE, TRUE, TRUE, FALSE), dose = c(1, 2.5, 9, 3, 4), yield = c(5, 5, 0, 9, 8))
kept <- subset(plots, yield > 0)
sites <- kept
rownames(sites) <- c("North 1", "Perth, WA", "the \"Gap\"", "#5")
renumbered <- kept
rownames(renumbered) <- NULL

save_pair <- function(name, write, table, ...) {
  write(table[1:2], sprintf("tables/r_%s_g.csv", name), ...)
  write(table[3], sprintf("tables/r_%s_y.csv", name), ...)
}
save_pair("csv", write.csv, kept)
save_pair("csv2", write.csv2, sites)
save_pair("table", write.table, kept)
save_pair("table_sites", write.table, sites, dec = ",")
save_pair("table_commas", write.table, kept, sep = ",")
save_pair("table_no_header", write.table, kept, col.names = FALSE)
save_pair("table_no_quotes", write.table, renumbered, quote = FALSE, sep = "\t")
