// The entry point of a saved explanation.

renderDetails(getElement("details"), readPageData());
