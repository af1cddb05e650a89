# One glmnet path for path_worker.py.
# Arguments: folder, rows, columns, threshold, repeats, family, and "grouped" or "ungrouped".
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
file <- function(name) file.path(arguments[1], paste0(name, ".bin"))
read <- function(name) readBin(file(name), "double", file.size(file(name)) / 8)
n <- as.integer(arguments[2])
p <- as.integer(arguments[3])
family <- arguments[6]
X <- if (file.exists(file("rows"))) {
  sparseMatrix(i = read("rows"), p = read("starts"), x = read("X"), dims = c(n, p), index1 = FALSE)
} else {
  matrix(read("X"), n, p)
}
y <- read("y")
if (family == "cox") y <- survival::Surv(y[1:n], y[-(1:n)])
folds <- read("folds")
options <- list(
  x = X, y = y, family = family, lambda = read("lambdas"), standardize = FALSE,
  control = list(thresh = as.numeric(arguments[4]), maxit = 1e7), cox.ties = "breslow",
  type.gaussian = if (n > p) "covariance" else "naive", type.multinomial = arguments[7]
)
# Calls by name, because glmnet would copy the data itself into the call that it records.
options$x <- quote(X)

times <- c()
for (i in seq_len(as.integer(arguments[5]))) {
  start <- Sys.time()
  fit <- if (length(folds)) {
    do.call("cv.glmnet", c(options, list(foldid = folds + 1)))$glmnet.fit
  } else {
    do.call("glmnet", options)
  }
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
tables <- if (family == "multinomial") coef(fit) else list(coef(fit))
if (family == "cox") tables <- list(rbind(0, tables[[1]]))
writeBin(unlist(lapply(tables, function(table) as.vector(as.matrix(table))), use.names = FALSE),
         file("coef"))
cat(as.character(packageVersion("glmnet")), times)
