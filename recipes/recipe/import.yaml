# @package _global_
# Import files=PATH into dataset=DIR, as an array of jobs. +data.download.options.NAME= gives an option of the import.
recipe: import
rules: {needs: [files, dataset], trains: false, only_imports: true}
